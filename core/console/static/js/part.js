// One running source, stream, task or sink, with pause and resume.

import { call, path } from './api.js';
import { h, link, patch } from './dom.js';
import { bytes, compact, count, duration, label, moment, plural, rate } from './format.js';
import { live, onStatus, refresh } from './live.js';
import { cursorOf, inTrouble, keyOf } from './parts.js';
import { gauge, plot, tile } from './plot.js';
import { badge, button, empty, facts, header, linkButton, notice, panel, toast } from './widgets.js';

export function part({ signal }, role, id) {
  const page = h('div.stack');
  onStatus(signal, () => {
    const shown = live.parts.get(keyOf(role, id));
    patch(page, shown ? describe(shown) : [header(id), panel(null, empty('overview', `No ${role} of this id runs here`))]);
  });
  return page;
}

function describe(shown) {
  const { role, id, key, stats } = shown;
  const { tiles, figures, actions } = ({ source, stream }[role] ?? consumer)(shown);
  const links = parts => parts.length > 0 && h('span.links', parts.map(other => h('a', { href: link('live', other.role, other.id) }, other.id)));
  return [
    header([id, ' ', badge(shown.state)], role === 'task' ? role : `${stats.kind ?? ''} ${role}`,
      actions, role !== 'stream' && linkButton('Definition', link(`${role}s`, 'view', id), { icon: 'view' })),
    h('div.stack',
      stats.waits_for && notice('info', `Waits for ${stats.waits_for}`),
      shown.error && notice(inTrouble(shown) ? shown.tone : '', stats.last_error && h('strong', `Last error, ${moment(stats.last_error.time)}`), h('p', shown.error))),
    h('div.tiles', tile('Rate', rate(shown.rate), 'events', plot(key, 'rate')), tiles),
    panel('Details', facts([['Fed by', links(shown.from)], ['Feeds', links(shown.to)], ...figures])),
  ];
}

const reasons = (what, counts) => Object.entries(counts ?? {}).filter(([, n]) => n).map(([reason, n]) => [`${what}: ${label(reason).toLowerCase()}`, count(n)]);

const source = ({ stats }) => ({
  tiles: [tile('Taken in', compact(stats.events), `${bytes(stats.bytes)} since the start`)],
  figures: [['Listens on', stats.address], ...reasons('Dropped', stats.dropped), ...reasons('Refused', stats.refused_requests)],
  actions: linkButton('Live tail', link('tail', stats.stream), { icon: 'tail' }),
});

const stream = ({ id, key, stats }) => ({
  tiles: [
    tile('Held', bytes(stats.held_bytes), stats.held_by ? `for ${stats.held_by}` : 'for no sink', plot(key, 'backlog')),
    tile('On disk', bytes(stats.disk_bytes), stats.logged ? `of ${bytes(stats.max_bytes)}` : 'it has no log', gauge('Log used', stats.disk_bytes, stats.max_bytes)),
    tile('Time until full', stats.full ? 'Full now' : stats.seconds_until_full == null ? 'Not filling' : duration(stats.seconds_until_full), stats.full_by && `by ${stats.full_by}`),
  ],
  figures: [
    ['Events kept', count(stats.end - stats.floor)], ['Next offset', count(stats.end)], ['When full', stats.on_full],
    ['In memory', bytes(stats.ring_bytes)], ['Written', bytes(stats.written_bytes)],
  ],
  actions: linkButton('Live tail', link('tail', id), { icon: 'tail' }),
});

function consumer(shown) {
  const { id, key, role, state, stats } = shown;
  const verb = state === 'paused' ? 'resume' : 'pause';
  async function hold() {
    await call('POST', path('sinks', cursorOf(shown), verb));
    await refresh();
    toast(`${label(verb)}d ${id}`);
  }
  return {
    tiles: [
      tile('Backlog', compact(stats.lag_events), `${bytes(stats.lag_bytes)}, ${duration(stats.lag_seconds)} old`, plot(key, 'backlog')),
      tile('Time to drain', !stats.behind ? 'Keeping up' : stats.seconds_to_drain == null ? 'Not draining' : duration(stats.seconds_to_drain)),
      tile(role === 'task' ? 'Taken in' : 'Delivered', compact(stats.delivered), plural(stats.letters.pending, 'dead letter')),
    ],
    figures: [
      ['Guarantee', stats.guarantee?.replaceAll('_', ' ')], ['Required', stats.required ? 'yes' : 'no'], ['Cursor', count(stats.cursor)],
      ...(role === 'task'
        ? [['Published', count(stats.out)], ['Filtered', count(stats.filtered)], ['Failed', count(stats.failed)], ['Keys', count(stats.keys)]]
        : [['Retries', count(stats.retries)], ['Sent', bytes(stats.wire_sent_bytes)], ['Received', bytes(stats.wire_received_bytes)]]),
      ...reasons('Dropped', stats.dropped),
    ],
    actions: [
      button(label(verb), hold, { icon: verb, disabled: state === 'removed' || state === 'disabled' }),
      linkButton('Dead letters', link('dead', role, id), { icon: 'dead' }),
    ],
  };
}
