// The small parts that every screen is made of.

import { Refusal } from './api.js';
import { fill, h, link } from './dom.js';
import { capital } from './format.js';
import { icon } from './icons.js';

// button runs an action once at a time, and says so if the node refuses it.
export function button(text, action, { icon: name, only, tone, ...attributes } = {}) {
  async function onclick({ currentTarget: element }) {
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    await attempt(action).finally(() => (element.ariaBusy = null));
  }
  return h('button.button', { type: 'button', class: only ? 'bare' : tone, onclick, ...(only && { 'aria-label': text, title: text }), ...attributes },
    name && icon(name), !only && text);
}

export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    toast();
    if (error.status !== 401) dialog('That did not work', refusal(error));
  }
}

export const linkButton = (text, href, { icon: name, only, tone } = {}) =>
  h('a.button', { href, class: only ? 'bare' : tone, ...(only && { 'aria-label': text, title: text }) }, name && icon(name), !only && text);

// dialog resolves to whether the user chose the verb. Without a verb it only tells.
export function dialog(title, content, verb, tone = 'danger') {
  return new Promise(resolve => {
    const answer = yes => () => box.close(yes ? 'yes' : '');
    const box = h('dialog', { 'aria-label': title, onclose: () => (box.remove(), resolve(box.returnValue === 'yes')) },
      h('h2', title), h('div.stack', content),
      h('div.actions', button(verb ? 'Cancel' : 'Close', answer(false), { autofocus: true }), verb && button(verb, answer(true), { tone })));
    document.body.append(box);
    box.showModal();
  });
}

// With no text, toast takes back the last one, which would contradict a failure.
export const toast = text => fill(document.getElementById('toasts'), text && h('div.toast', text));

export const header = (title, subtitle, ...actions) =>
  h('header.page-header', h('div', h('h1', { tabindex: -1 }, title), subtitle && h('p.muted', subtitle)), h('div.actions', actions));

export const panel = (title, ...content) => h('section.panel', title && h('h2', title), content);

export const notice = (tone, ...content) => h('div.notice', { class: tone, role: tone === 'bad' ? 'alert' : null }, content);

export const empty = (name, title, ...more) => h('div.empty', icon(name), h('strong', title), more);

const TONES = {
  good: ['running', 'deployed', 'added', 'synchronised', 'connected', 'passed'],
  warn: ['retrying', 'degraded', 'changed', 'offline', 'modified', 'reverted'],
  bad: ['blocked', 'full', 'removed', 'wrong', 'refused', 'stuck'],
  info: ['waiting', 'paused', 'starting', 'new', 'trying'],
};

export const toneOf = state => Object.keys(TONES).find(tone => TONES[tone].includes(state));

export const badge = state => h('span.badge', { class: toneOf(state) }, state);

// facts lists [name, value] pairs, but for those with no value.
export const facts = pairs => h('dl.facts', pairs.filter(([, value]) => value || value === 0).map(([name, value]) => h('div', h('dt', name), h('dd', value))));

export const problemText = problem => [capital(problem.message), ' ', h('code', problem.code), problem.hint && h('small', capital(problem.hint))];

// problemList links each problem to its form, if it is of a draft that is stored.
export const problemList = (problems, stored) => h('ul.problems', problems.map(problem => h('li',
  problem.section && h(stored && problem.id ? 'a' : 'strong', { href: stored && problem.id && link(problem.section, 'edit', problem.id) },
    [problem.section, problem.id, problem.path].filter(Boolean).join(' / ')),
  h('div', problemText(problem)))));

export const refusal = error => notice('bad', error.problems.length ? problemList(error.problems) : capital(error.message));

export const search = (name, oninput) => h('input.search', { type: 'search', placeholder: name, 'aria-label': name, oninput: event => oninput(event.target.value.trim().toLowerCase()) });

export const options = values => values.map(value => h('option', { value }, value));
