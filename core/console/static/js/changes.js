// Shows how definitions differ, key by key.

import { h } from './dom.js';
import { isScalar, stringify } from './json.js';
import { SECTIONS } from './sections.js';
import { badge } from './widgets.js';

// With more changes than this, each starts folded.
const UNFOLDED = 12;

function* leaves(value, path) {
  const members = isScalar(value) ? [] : [...value.entries()];
  if (!members.length && path) yield [path, typeof value === 'string' && value ? value : stringify(value)];
  for (const [name, member] of members) yield* leaves(member, path ? `${path}.${name}` : String(name));
}

export function difference(before, after) {
  const [old, fresh] = [before, after].map(definition => new Map(leaves(definition, '')));
  const paths = [...new Set([...old.keys(), ...fresh.keys()])].filter(path => old.get(path) !== fresh.get(path));
  if (!paths.length) return h('p.difference.muted', 'Only a secret differs, or how a value is written.');
  const line = (tag, values, path) => values.has(path) && h(tag, h('span', path), h('span', values.get(path)));
  return h('div.difference', paths.map(path => [line('del', old, path), line('ins', fresh, path)]));
}

export const changeList = changes => h('div.changes', changes.map(({ section, id, change, before, after }) => h('details.change', { open: changes.length <= UNFOLDED },
  h('summary', badge(change), h('strong', id), h('span.muted', SECTIONS[section].role)), difference(before, after))));
