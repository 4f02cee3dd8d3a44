// The overview: totals, what needs attention, the graph, and the node itself.

import { h, link, patch } from './dom.js';
import * as format from './format.js';
import { graph } from './graph.js';
import { live, onStatus } from './live.js';
import { nodeFacts, nodeTroubles } from './node.js';
import { inTrouble } from './parts.js';
import { gauge, plot, tile } from './plot.js';
import { badge, header } from './widgets.js';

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
    nodeTroubles(status),
    failing.length > 0 && h('ul.troubles', { 'aria-label': 'Needs attention' },
      failing.slice(0, TROUBLES).map(part => h('li', badge(part.state), h('a', { href: link('live', part.role, part.id) }, part.id), h('span', part.error))),
      failing.length > TROUBLES && h('li.muted', `and ${format.count(failing.length - TROUBLES)} more; search the flow for their state`)),
  ];
}
