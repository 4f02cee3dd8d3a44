// The form of one definition: who it is, its stream, its kind's keys, and the rest of its section's.

import { fill, h } from './dom.js';
import { field, fields } from './fields.js';
import { capital } from './format.js';
import { SECTIONS, isTrue, streamsOf } from './sections.js';
import { Slot } from './slot.js';
import { panel, problemText } from './widgets.js';

const IDENTITY = ['name', 'id', 'description', 'enabled', 'kind', 'stream', 'auto_create_stream'];

export const idFrom = name => name.normalize('NFKD').replace(/\p{M}/gu, '').toLowerCase().replace(/[^a-z0-9_-]+/g, '_').replace(/^[_-]+|_+$/g, '').slice(0, 64);

// catalog is the reply of /kinds, and entries holds those of every section.
export function definitionForm({ section, mode, definition, catalog, entries }) {
  const { role, defaultKind } = SECTIONS[section];
  const root = Slot.root(definition);
  const kindsOf = wanted => catalog.kinds.filter(kind => kind.role === wanted);
  const declared = catalog.sections[section].keys;
  const form = {
    mode, steps: kindsOf('step'),
    suggestions(path) {
      if (/^(stream|sink_streams\.\d+)$/.test(path)) return [...new Set(streamsOf(entries))].sort();
      // A pipeline cannot name the file's parts.
      return entries[path.match(/^(sources|tasks|sinks)\.\d+$/)?.[1]]?.filter(entry => entry.origin !== 'file').map(entry => entry.id);
    },
  };

  // own makes the field of one of the section's keys, and calls back when the user changes it.
  function own(name, changed, overrides) {
    const key = declared.find(other => other.name === name);
    if (!key || (mode === 'view' && !definition.has(name))) return null;
    const slot = root.member(name);
    return field({ ...key, ...overrides }, new Slot(name, slot.get, value => (slot.set(value), changed?.(value))), form);
  }
  const input = element => element?.querySelector('input');
  function put(element, name, value) {
    root.member(name).set(value);
    input(element).value = value ?? '';
  }

  let derived = mode !== 'edit' && (definition.get('id') ?? '') === idFrom(String(definition.get('name') ?? ''));
  const id = own('id', value => (derived = !value));
  if (mode === 'edit') input(id).readOnly = true;
  const name = own('name', value => derived && put(id, 'id', idFrom(value ?? '') || undefined));

  const stream = own('stream');
  const lock = auto => stream && Object.assign(input(stream), { disabled: auto && !definition.has('stream'), placeholder: auto ? 'the same as the ID' : 'default' });
  const autoCreate = own('auto_create_stream', auto => (auto && put(stream, 'stream', undefined), lock(auto)));
  lock(isTrue(definition.get('auto_create_stream')));

  const settings = h('div.stack', { 'data-path': 'config' });
  const kindName = () => definition.get('kind') ?? defaultKind;
  const kind = () => kindsOf(role).find(other => other.name === kindName());
  function drawSettings() {
    const shown = kind() ? fields(kind().config.keys ?? [], root.member('config'), form).flat() : [];
    fill(settings, shown.length > 0 && panel(`Settings of ${kindName()}`, h('p.muted', capital(kind().summary)), h('div.fields', shown)));
  }
  // Each kind keeps its own settings, so that a look at another loses nothing.
  const configs = new Map();
  let previous = kindName();
  const kindField = own('kind', () => {
    configs.set(previous, definition.get('config'));
    root.member('config').set(configs.get((previous = kindName())));
    drawSettings();
  }, { enum: kindsOf(role).map(other => other.name), required: !defaultKind, default: defaultKind, doc: 'It decides which settings there are.' });
  drawSettings();

  const rest = fields(declared.filter(key => !IDENTITY.includes(key.name) && key.name !== 'config'), root, form).flat();
  const restTitle = { sinks: 'Backlog and dead letters', tasks: 'Work', pipelines: 'Parts' }[section] ?? 'Settings';
  return [
    panel('General', h('div.fields', name, id, kindField, own('description'), stream, autoCreate, own('enabled'))),
    settings, rest.length > 0 && panel(restTitle, h('div.fields', rest)),
  ];
}

export function unfoldTo(element) {
  for (let fold = element; (fold = fold.parentElement.closest('details'));) fold.open = true;
}

// The node's words are for a file, so they name the key and may repeat its description. A field shows both already.
function shortened(problem, place) {
  if (problem.code === 'config.missing_key' && place.querySelector(':scope > * > .required')) return { ...problem, message: 'This is required.', hint: '' };
  return place.querySelector(':scope > small')?.textContent.startsWith(problem.hint) ? { ...problem, hint: '' } : problem;
}

// placeProblems puts each problem beside its field, or the nearest that holds it, and returns those that have no place.
export function placeProblems(form, problems) {
  form.querySelectorAll('.problem').forEach(old => old.remove());
  form.querySelectorAll('[aria-invalid]').forEach(control => (control.ariaInvalid = null, control.removeAttribute('aria-errormessage')));
  const places = new Map([...form.querySelectorAll('[data-path]')].map(element => [element.dataset.path, element]));
  return problems.filter((problem, i) => {
    let path = problem.path ?? '';
    while (path && !places.has(path)) path = path.slice(0, Math.max(0, path.lastIndexOf('.')));
    const place = places.get(path);
    if (!place) return true;
    const message = h('div.problem', { id: `problem-${i}`, class: problem.severity === 'warning' ? 'warn' : 'bad', tabindex: -1 }, problemText(path === problem.path ? shortened(problem, place) : problem));
    if (place.matches('.field, .member')) {
      place.append(message);
      const control = place.querySelector(':scope > :is(input, select, textarea):not([placeholder=Name]), :scope > .joined > input');
      control?.setAttribute('aria-invalid', 'true');
      control?.setAttribute('aria-errormessage', message.id);
    } else (place.querySelector('.fields:not(:empty)') ?? place).prepend(message);
    unfoldTo(message);
    return false;
  });
}
