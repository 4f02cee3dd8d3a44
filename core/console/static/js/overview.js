// The overview: totals, what needs attention, the graph, and the node itself.

import { h, link, patch } from './dom.js';
import * as format from './format.js';
import { graph } from './graph.js';
import { live, onStatus } from './live.js';
import { nodeFacts } from './node.js';
import { inTrouble } from './parts.js';
import { gauge, plot, tile } from './plot.js';
import { badge, header, notice } from './widgets.js';

const TROUBLES = 5;

export function overview({ signal }) {
  const [top, bottom] = [h('div.stack'), h('div.panels')];
  onStatus(signal, () => {
    patch(top, totals(live.status), troubles(live.status));
    patch(bottom, nodeFacts(live.status));
  });
  return [header('Overview'), top, graph(signal), bottom];
}

function totals(status) {
  const { samples } = live.past.at(-1);
  const oldest = Math.max(0, ...[...live.parts.values()].map(part => part.stats.lag_seconds ?? 0));
  const streams = status.streams ?? [];
  const used = streams.reduce((sum, stream) => sum + stream.disk_bytes, 0);
  const full = Math.min(status.seconds_until_disk_full ?? Infinity, ...streams.map(stream => stream.seconds_until_full ?? Infinity));
  return h('div.tiles',
    tile('Taken in', format.rate(samples.get('in').rate), `from ${format.plural(status.sources?.length ?? 0, 'source')}`, plot('in', 'rate')),
    tile('Delivered', format.rate(samples.get('out').rate), `to ${format.plural(status.sinks?.length ?? 0, 'sink')}`, plot('out', 'rate')),
    tile('Backlog', format.compact(samples.get('out').backlog), oldest >= 1 ? `the oldest for ${format.duration(oldest)}` : 'events', plot('out', 'backlog')),
    tile('Time until full', streams.some(stream => stream.full) ? 'Full now' : full < Infinity ? format.duration(full) : 'Not filling',
      `${format.bytes(used)} used, ${format.bytes(status.disk_free_bytes)} free`, gauge('Disk used', used, used + status.disk_free_bytes)));
}

function troubles(status) {
  const failing = [...live.parts.values()].filter(inTrouble);
  return [
    status.reloads.error && notice('warn', `The last reload failed: ${status.reloads.error.message}`),
    status.revision?.held?.length > 0 && notice('bad', h('strong', `Parts of revision ${status.revision.number} do not run`), status.revision.held.map(reason => h('pre', reason))),
    status.repeats_possible && notice('warn', `Sinks may repeat events: ${status.repeats_possible}`),
    failing.length > 0 && h('ul.troubles', { 'aria-label': 'Needs attention' },
      failing.slice(0, TROUBLES).map(part => h('li', badge(part.state), h('a', { href: link('live', part.role, part.id) }, part.id), h('span', part.error))),
      failing.length > TROUBLES && h('li.muted', `and ${format.count(failing.length - TROUBLES)} more; search the flow for their state`)),
  ];
}
