// The node's own facts: its build, revision, clock, uplink, flash and fleet.

import * as format from './format.js';
import { facts, panel } from './widgets.js';

export function nodeFacts(status) {
  const node = {
    id: status.id, version: status.version, config_hash: status.config_hash, started: status.started,
    memory_in_flight_bytes: status.budget_used_bytes,
  };
  return Object.entries({ node, revision: status.revision, clock: status.clock, uplink: status.uplink, flash: status.flash, fleet: status.fleet })
    .map(([name, part]) => [name, Object.entries(part ?? {}).map(([key, value]) => fact(key, value)).filter(([, text]) => text)])
    .filter(([, pairs]) => pairs.length)
    .map(([name, pairs]) => panel(format.label(name), facts(pairs)));
}

// The status names each figure's unit in its key.
function fact(key, value) {
  const unit = key.match(/bytes|seconds/)?.[0];
  return [format.label(key.replace(/_(bytes|seconds)(?=_|$)/, '').replace(/^seconds/, 'time')), spell(key, value, unit)];
}

function spell(key, value, unit) {
  if (value == null) return null;
  if (typeof value === 'boolean') return value ? 'yes' : 'no';
  if (typeof value === 'number') return ({ bytes: format.bytes, seconds: format.duration }[unit] ?? format.compact)(value);
  if (Array.isArray(value)) return value.map(item => spell(key, item, unit)).join(', ');
  if (typeof value === 'object') return value.message ?? Object.entries(value).map(([name, item]) => `${name} ${spell(name, item, unit)}`).join(', ');
  if (key.endsWith('hash')) return value.slice(0, 12);
  return /^\d{4}-\d\d-\d\dT/.test(value) ? format.moment(value) : value;
}
