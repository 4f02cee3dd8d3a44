// Turns a status into the parts of a graph: sources, streams, tasks and sinks, in one shape.

import { toneOf } from './widgets.js';

export const keyOf = (role, id) => `${role}/${id}`;

// The name that a sink's or a task's cursor and dead letters have in the API.
export const cursorOf = part => (part.role === 'task' ? `task:${part.id}` : part.id);

export const inTrouble = part => part.tone === 'bad' || part.tone === 'warn';

export function partsOf(status) {
  const parts = new Map();
  function add(role, stats, more) {
    const part = {
      key: keyOf(role, stats.id), role, id: stats.id, stats, state: stats.state, rate: stats.events_per_second ?? 0,
      backlog: stats.lag_events ?? 0, error: stats.last_error?.message, from: [], to: [], ...more,
    };
    part.tone = toneOf(part.state);
    parts.set(part.key, part);
    return part;
  }
  function join(from, to) {
    if (!from || !to) return;
    from.to.push(to);
    to.from.push(from);
  }
  const stream = id => parts.get(keyOf('stream', id));

  for (const s of status.streams ?? []) {
    add('stream', s, { state: s.full ? 'full' : s.trouble ? 'blocked' : s.defined ? 'running' : 'unused', error: s.trouble, backlog: s.held_bytes });
  }
  for (const s of status.sources ?? []) join(add('source', s), stream(s.stream));
  for (const s of status.sinks ?? []) join(stream(s.stream), add('sink', s));
  for (const s of status.tasks ?? []) {
    const task = add('task', s);
    join(stream(s.stream), task);
    for (const output of s.outputs ?? []) join(task, stream(output));
  }
  measureStreams(status, parts);
  return parts;
}

let before;

// The status gives a stream no rate, so that comes from how far its end has moved.
function measureStreams(status, parts) {
  const seconds = before && (Date.parse(status.time) - Date.parse(before.time)) / 1000;
  // Two answers in quick succession would give noise.
  const soon = seconds >= 0 && seconds < 1;
  for (const part of parts.values()) {
    if (part.role !== 'stream') continue;
    const old = seconds >= 0 && before.parts.get(part.key);
    if (!old) part.rate = part.from.reduce((sum, from) => sum + (from.role === 'source' ? from.rate : 0), 0);
    else part.rate = soon ? old.rate : Math.max(0, part.stats.end - old.stats.end) / seconds;
  }
  if (!soon) before = { time: status.time, parts };
}
