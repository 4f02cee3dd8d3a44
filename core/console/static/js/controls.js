// The controls for one value, by its key's type.

import { h } from './dom.js';
import { Digits, parse, stringify } from './json.js';
import { isTrue } from './sections.js';
import { button, options } from './widgets.js';

const REDACTED = '[redacted]';
const EXAMPLES = { size: 'such as 64MiB', duration: 'such as 30s' };

let ids = 0;
export const newID = () => `field-${++ids}`;

export const isSwitch = (key, value) => key.type === 'boolean' && key.default && (value == null || /^(true|false)$/.test(value));

export function control(key, slot, form, attributes) {
  const value = slot.get();
  const text = String(value ?? '');
  attributes = { name: slot.path, 'aria-required': key.required && 'true', ...attributes };
  const oninput = ({ target }) => slot.set(typed(key, target.value));

  if (isSwitch(key, value)) return toggle(isTrue(value ?? key.default), on => slot.set(on), attributes);
  const choices = key.type === 'boolean' ? ['true', 'false'] : key.enum;
  if (choices?.length) {
    return h('select', { ...attributes, value: text, oninput },
      h('option', { value: '' }, key.default ? `${key.default} (default)` : key.required ? 'Choose…' : 'Default'), options([...new Set([...choices, text])].filter(Boolean)));
  }
  attributes = { autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', placeholder: key.default || EXAMPLES[key.type], ...attributes };
  if (key.type === 'secret') return secret(slot, form, attributes);
  // An input would drop the line ends.
  if (text.includes('\n')) return h('textarea', { ...attributes, rows: 4, value: text, oninput });

  const suggestions = form.suggestions(slot.path);
  const list = suggestions && newID();
  return [h('input', { ...attributes, list, value: text, oninput }), list && h('datalist', { id: list }, options(suggestions))];
}

export const toggle = (checked, set, attributes) => h('input', { type: 'checkbox', role: 'switch', checked, oninput: ({ target }) => set(target.checked), ...attributes });

function typed(key, text) {
  if (text === '') return undefined;
  if (key.type === 'boolean' && /^(true|false)$/.test(text)) return text === 'true';
  return (key.type === 'integer' || key.type === 'number') && /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text) ? new Digits(text) : text;
}

// A stored secret stays until it is replaced or removed. A reference such as ${env:NAME} is no secret, and shows.
function secret(slot, form, attributes) {
  let stored = slot.get() === REDACTED;
  const mask = () => (input.type = input.value.includes('${') ? 'text' : 'password');
  const input = h('input', {
    ...attributes, autocomplete: 'new-password', value: stored ? '' : String(slot.get() ?? ''),
    placeholder: !stored ? 'The secret, or ${env:NAME}' : { view: 'Stored, and never shown', edit: 'Stored; type to replace it' }[form.mode] ?? 'Not copied; type it again',
    oninput: () => (slot.set(input.value || (stored ? REDACTED : undefined)), mask()),
  });
  mask();
  const forget = stored && form.mode !== 'view' && button('Forget', () => {
    stored = false;
    slot.set(undefined);
    Object.assign(input, { value: '', placeholder: '' }).focus();
    forget.remove();
  });
  return h('div.joined', input, forget);
}

// source edits a value as JSON, for what no declaration describes.
export function source(value, set, attributes) {
  const text = value === undefined ? '' : stringify(value, '\n');
  return h('textarea.source', {
    spellcheck: 'false', rows: Math.min(30, text.split('\n').length + 2), value: text, ...attributes,
    oninput({ target }) {
      try {
        set(target.value.trim() ? parse(target.value) : undefined);
        target.setCustomValidity('');
      } catch (error) {
        target.setCustomValidity(error.message);
      }
    },
  });
}
