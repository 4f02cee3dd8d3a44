// Arranges the parts of a node: into flows that share nothing, and each flow into columns.

import { inTrouble } from './parts.js';

export function flowsOf(parts) {
  const placed = new Set();
  const flows = [];
  for (const first of parts.values()) {
    if (placed.has(first)) continue;
    const flow = new Set([first]);
    for (const part of flow) {
      placed.add(part);
      [...part.from, ...part.to].forEach(neighbour => flow.add(neighbour));
    }
    flows.push([...flow]);
  }
  return flows.sort((a, b) => b.some(inTrouble) - a.some(inTrouble));
}

// columnsOf puts each part one column after the last that feeds it, and a source just before its stream.
export function columnsOf(flow) {
  const ranks = new Map();
  function rank(part) {
    if (!ranks.has(part)) {
      ranks.set(part, 0); // ends a cycle, which a removed task could close
      ranks.set(part, Math.max({ source: 0, stream: 1 }[part.role] ?? 2, ...part.from.map(from => rank(from) + 1)));
    }
    return ranks.get(part);
  }
  const columns = [];
  for (const part of flow) (columns[part.role === 'source' && part.to[0] ? rank(part.to[0]) - 1 : rank(part)] ??= []).push(part);

  // A part follows the one that feeds it down the page, so that few lines cross.
  const rows = new Map();
  const feeder = part => rows.get(part.from[0]) ?? Number.MAX_SAFE_INTEGER;
  return Array.from(columns, (column = []) => {
    column.sort((a, b) => feeder(a) - feeder(b) || b.role.localeCompare(a.role) || a.id.localeCompare(b.id, 'en', { numeric: true }));
    column.forEach((part, row) => rows.set(part, row));
    return column;
  });
}

// around gives the parts that match, and all that feed them or that they feed.
export function around(flow, matches) {
  const reach = side => {
    const found = new Set(flow.filter(matches));
    for (const part of found) part[side].forEach(next => found.add(next));
    return found;
  };
  return new Set([...reach('from'), ...reach('to')]);
}
