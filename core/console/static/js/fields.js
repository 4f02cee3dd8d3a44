// Makes fields of the keys that the node declares: values, groups, lists, tables and a task's steps.
// Each has its path in data-path, by which a problem finds it.

import { control, isSwitch, newID, source, toggle } from './controls.js';
import { fill, h } from './dom.js';
import { label } from './format.js';
import { isScalar } from './json.js';
import { button } from './widgets.js';

// Keys that most users of a kind set, though they need not.
const COMMON = new Set([
  'listen', 'url', 'urls', 'address', 'endpoint', 'brokers', 'path', 'paths', 'topic', 'topics', 'subject', 'subjects',
  'bucket', 'database', 'table', 'token', 'username', 'password', 'headers', 'delivery', 'wal', 'max_bytes', 'on_full', 'retain',
  'steps', 'sink_streams', 'tasks',
]);

// fields shows the keys that are required, common or set, and folds the rest away. A view shows only those that are set.
export function fields(keys, slot, form) {
  const isSet = key => slot.member(key.name).get() !== undefined;
  const make = key => field(key, slot.member(key.name), form);
  if (form.mode === 'view') return keys.filter(isSet).map(make);
  const leads = key => key.shape === 'list' || !!key.required;
  const first = keys.filter(key => key.required || COMMON.has(key.name) || isSet(key)).sort((a, b) => leads(b) - leads(a));
  const rest = keys.filter(key => !first.includes(key)).sort((a, b) => (b.shape === 'scalar') - (a.shape === 'scalar'));
  // A step has few keys, and does little without those that it does not require.
  if (!first.length || rest.length < 4 || /^steps\.\d+\.\w+$/.test(slot.path)) return [...first, ...rest].map(make);
  return [first.map(make), fold('More settings', rest.map(key => label(key.name)).join(', '), false, rest.map(make))];
}

export const fold = (title, note, open, content) => h('details.fold', { open }, h('summary', h('strong', title), h('small', note)), h('div.fields', content));

export function field(key, slot, form, title = label(key.name)) {
  const value = slot.get();
  const shape = shapeOf(key, value);
  if (shape === 'group') return group(key, slot, form, title);
  const [id, about] = [newID(), newID()];
  const caption = [title, key.required && form.mode !== 'view' && h('span.required', 'required')];
  const doc = h('small', { id: about }, unquoted(key.doc), limits(key));
  if (shape === 'list' || shape === 'table') {
    return h('div.field.wide', { 'data-path': slot.path, role: 'group', 'aria-labelledby': id }, h('span.label', { id }, caption), doc, { list, table }[shape](key, slot, form));
  }
  return h('div.field', { 'data-path': slot.path, class: shape === 'source' ? 'wide' : isSwitch(key, value) && 'switch' },
    h('label', { for: id }, caption), bare(key, slot, form, { id, 'aria-describedby': about }), doc);
}

// A description is written for YAML, which takes off one pair of quotes. A field takes off none.
const unquoted = doc => doc?.replace(/'("[^"]*")'/g, '$1');

const limits = ({ min, max }) => (min && max ? ` From ${min} to ${max}.` : max ? ` At most ${max}.` : min && min !== '0' && ` At least ${min}.`);

// A value that is not of its key's shape is edited as JSON, rather than lost.
function shapeOf(key, value) {
  if (key.shape === 'deferred') return 'source';
  if (value == null) return key.shape;
  if (isScalar(value)) return key.shape === 'scalar' || key.reads_text ? 'scalar' : 'source';
  return (Array.isArray(value) ? ['list'] : ['group', 'table']).includes(key.shape) ? key.shape : 'source';
}

// bare is a field without its caption, as in a list.
function bare(key, slot, form, attributes) {
  const shape = shapeOf(key, slot.get());
  if (shape === 'scalar') return control(key, slot, form, attributes);
  if (shape === 'source') return source(slot.get(), slot.set, attributes);
  return shape === 'group' ? h('div.fields.boxed', fields(key.keys ?? [], slot, form)) : { list, table }[shape](key, slot, form);
}

function group(key, slot, form, title) {
  const keys = key.keys ?? [];
  // An optional group means something even when it is empty, as tls does.
  if (key.optional) {
    const [id, body] = [newID(), h('div.fields.boxed')];
    let last = slot.get() ?? new Map();
    const draw = () => fill(body, slot.get() && fields(keys, slot.orElse(() => new Map()), form));
    draw();
    const use = on => ((last = slot.get() ?? last), slot.set(on ? last : undefined), draw());
    return h('div.wide.optional', { 'data-path': slot.path },
      h('div.field.switch', h('label', { for: id }, title), toggle(!!slot.get(), use, { id, name: slot.path }), h('small', key.doc)), body);
  }
  if (keys.length === 1) return field(keys[0], slot.member(keys[0].name), form, `${title} ${keys[0].name.replaceAll('_', ' ')}`);
  const element = fold(title, key.doc, !!(slot.get() || key.required || COMMON.has(key.name)), fields(keys, slot, form));
  element.dataset.path = slot.path;
  return element;
}

const blank = key => ({ scalar: () => '', list: () => [] }[key.shape] ?? (() => new Map()));

// rows draws a list or a table again after each change of its members, and keeps the focus within it.
function rows(form, members, adder) {
  const element = h('div.rows');
  const draw = () => fill(element, members(edit), form.mode !== 'view' && h('div.adder', adder(edit)));
  function edit(change, focusRow = Infinity) {
    change();
    draw();
    (element.children[focusRow] ?? element.lastChild).querySelector('input, select, textarea, button')?.focus();
  }
  draw();
  return element;
}

function list(key, slot, form) {
  const items = () => slot.get() ?? [];
  const steps = slot.path === 'steps' && form.steps;
  const append = (edit, item) => edit(() => slot.set([...items(), item]), items().length);

  const row = edit => (_, i) => {
    const name = `${steps ? 'step' : label(key.name ?? 'item')} ${i + 1}`;
    const own = slot.item(i).orElse(blank(key.item));
    const move = (text, to) => button(`Move ${name} ${text}`, () => edit(() => items().splice(to, 0, ...items().splice(i, 1)), to),
      { icon: text, only: true, disabled: to < 0 || to === items().length });
    const remove = () => edit(() => slot.set(items().length > 1 ? items().toSpliced(i, 1) : undefined));
    return h('div.member', { 'data-path': own.path }, steps ? step(steps, own, form) : bare(key.item, own, form, { 'aria-label': name }),
      form.mode !== 'view' && h('div.tools', (steps || slot.path === 'tasks') && [move('up', i - 1), move('down', i + 1)], button(`Remove ${name}`, remove, { icon: 'close', only: true })));
  };

  function adder(edit) {
    if (!steps) return button('Add', () => append(edit, blank(key.item)()), { icon: 'add', 'aria-label': `Add to ${label(key.name ?? 'list')}` });
    const picker = h('select', { 'aria-label': 'Kind of step' }, steps.map(({ name, summary }) => h('option', { value: name, title: summary }, name)));
    const start = kind => (kind.shape === 'list' ? [blank(kind.item)()] : blank(kind)());
    return [picker, button('Add step', () => append(edit, new Map([[picker.value, start(stepKey(steps, picker.value))]])), { icon: 'add' })];
  }
  return rows(form, edit => items().map(row(edit)), adder);
}

const stepKey = (steps, name) => steps.find(kind => kind.name === name)?.config.keys.find(key => key.name === name);

// A step is a mapping with one key, which names its kind.
function step(steps, slot, form) {
  const key = slot.get() instanceof Map && slot.get().size === 1 && stepKey(steps, [...slot.get().keys()][0]);
  if (!key) return source(slot.get(), slot.set, { 'aria-label': 'Step' });
  const own = slot.member(key.name).orElse(blank(key));
  if (shapeOf(key, own.get()) !== 'group') return h('div.step', field({ ...key, required: false }, own, form));
  return h('div.step.field', { 'data-path': own.path }, h('span.label', label(key.name)), h('small', key.doc), h('div.fields', fields(key.keys, own, form)));
}

function table(key, slot, form) {
  // The rows are kept apart from the definition, where two cannot share a name even for a keystroke.
  const pairs = slot.get()?.size === 0 && form.mode !== 'view' ? [['', blank(key.item)()]] : [...(slot.get() ?? [])];
  const element = rows(form, edit => pairs.map(pair => row(edit, pair)),
    edit => button('Add', () => edit(() => pairs.push(['', blank(key.item)()]), pairs.length), { icon: 'add', 'aria-label': `Add to ${label(key.name ?? 'table')}` }));

  function store() {
    const used = pairs.filter(([name, value]) => name !== '' || value !== '');
    slot.set(used.length ? new Map(used) : undefined);
    element.querySelectorAll(':scope > .pair').forEach((member, i) => {
      member.dataset.path = slot.member(pairs[i][0]).path;
      member.firstChild.setCustomValidity(used.some(other => other !== pairs[i] && other[0] === pairs[i][0]) ? 'Another row has this name.' : '');
    });
  }
  function row(edit, pair) {
    const own = Object.assign(slot.member(pair[0]), { get: () => pair[1], set: value => ((pair[1] = value ?? blank(key.item)()), store()) });
    return h('div.member.pair', { 'data-path': own.path },
      h('input', { 'aria-label': 'Name', placeholder: 'Name', value: pair[0], spellcheck: 'false', autocapitalize: 'off', oninput: ({ target }) => ((pair[0] = target.value), store()) }),
      bare(key.item, own, form, { 'aria-label': 'Value' }),
      form.mode !== 'view' && h('div.tools', button('Remove this row', () => (edit(() => pairs.splice(pairs.indexOf(pair), 1)), store()), { icon: 'close', only: true })));
  }
  return element;
}
