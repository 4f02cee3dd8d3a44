// The screen that views, creates, edits or clones one definition.

import { Refusal, change, get, path } from './api.js';
import { difference } from './changes.js';
import { source } from './controls.js';
import { fill, h, link } from './dom.js';
import { definitionForm, idFrom, placeProblems, unfoldTo } from './form.js';
import { capital, moment } from './format.js';
import { parse, stringify } from './json.js';
import { SECTIONS } from './sections.js';
import { badge, button, header, linkButton, notice, panel, problemList, toast } from './widgets.js';

export async function editor(screen, section, mode, id) {
  const { role } = SECTIONS[section];
  const entries = Object.fromEntries(await Promise.all(Object.keys(SECTIONS).map(async name => [name, (await get(name)).items ?? []])));
  const catalog = await get('kinds');
  // A pipeline runs as a task of its id, so links to that task lead here.
  const find = name => entries[name].find(other => other.id === id);
  if (section === 'tasks' && !find('tasks') && find('pipelines')) return editor(screen, 'pipelines', mode, id);
  let entry = find(section);
  if (mode !== 'create' && !entry) throw new Refusal(404, `There is no ${role} “${id}” among the drafts or in the file.`);
  const fromFile = entry?.origin === 'file';
  if (!['create', 'clone', 'edit'].includes(mode) || (mode === 'edit' && fromFile)) mode = 'view';

  let definition = entry ? parse(stringify(entry.definition)) : new Map();
  if (mode === 'clone') rename(definition, entries[section]);
  let saved = stringify(definition);
  screen.unsaved = () => stringify(definition) !== saved;

  const [body, trouble] = [h('fieldset.stack', { disabled: mode === 'view' }), h('div.stack', { tabindex: -1 })];
  let asSource = false;
  function replace(value) {
    if (!(value instanceof Map)) throw new SyntaxError('A definition is a JSON object.');
    definition = value;
  }
  const draw = () => fill(body, asSource ? panel(null, source(definition, replace, { 'aria-label': 'The definition as JSON' }))
    : definitionForm({ section, mode, definition, catalog, entries }));
  const asJSON = button('JSON', () => {
    if (!form.reportValidity()) return;
    asJSON.ariaPressed = String((asSource = !asSource));
    draw();
  }, { 'aria-pressed': 'false' });

  async function save() {
    const sent = stringify(definition);
    try {
      const stored = await (mode === 'edit' ? change('PUT', path(section, id), { body: sent, etag: entry.etag }) : change('POST', section, { body: sent }));
      saved = sent;
      toast(`Saved ${stored.id} as a draft. Deploy to run it.`);
      location.hash = link(section);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      toast();
      const elsewhere = placeProblems(form, error.problems);
      fill(trouble, error.status === 412 ? await conflict() : notice('bad', h('strong', 'Not saved'),
        h('p', error.problems.length ? elsewhere.length < error.problems.length && 'See the marked fields.' : capital(error.message)), problemList(elsewhere)));
      (form.querySelector('[aria-invalid], .problem') ?? trouble).focus();
    }
  }

  async function conflict() {
    const theirs = await get(path(section, id)).catch(() => null);
    return notice('warn', h('strong', `Someone else ${theirs ? 'changed' : 'deleted'} this ${role} while you were editing`),
      h('p', 'Nothing was saved, and your changes are still below.'),
      theirs && [difference(entry.definition, theirs.definition), h('div.actions',
        button('Load their version', screen.reload), button('Save mine over it', () => ((entry = theirs), save()), { tone: 'danger' }))]);
  }

  const submit = button(mode === 'edit' ? 'Save draft' : `Create ${role}`, () => form.reportValidity() && save(), { tone: 'primary', type: 'submit' });
  const form = h('form.stack.editor', { onsubmit: event => event.preventDefault() }, trouble, body,
    mode !== 'view' && h('div.actions.sticky', linkButton('Cancel', link(section)), submit));
  form.addEventListener('invalid', event => unfoldTo(event.target), { capture: true });
  draw();

  if (mode !== 'view') return [header(mode === 'create' ? `Create ${role}` : `${capital(mode)} ${id}`, 'Changes are a draft until you deploy them.', asJSON), form];
  return [
    header([id, ' ', badge(fromFile ? 'read-only' : entry.state)], fromFile ? 'The node’s file defines this, so it can be changed only there.' : `Created ${moment(entry.created)}, updated ${moment(entry.updated)}`,
      asJSON, linkButton('Clone', link(section, 'clone', id), { icon: 'clone' }), !fromFile && linkButton('Edit', link(section, 'edit', id), { icon: 'edit', tone: 'primary' })),
    form,
  ];
}

// rename gives a copy the first name and id that are free.
function rename(definition, others) {
  const base = String(definition.get('name') || definition.get('id'));
  for (let n = 1; ; n++) {
    const suffix = n > 1 ? ` copy ${n}` : ' copy';
    const id = idFrom(idFrom(base).slice(0, 50) + suffix);
    if (others.some(other => other.id.toLowerCase() === id)) continue;
    if (definition.has('name')) definition.set('name', base + suffix);
    return definition.set('id', id);
  }
}
