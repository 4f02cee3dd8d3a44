// Dead letters: who has any, and one sink's or task's, with replay and purge.

import { call, lines, path } from './api.js';
import { fill, h, link, patch } from './dom.js';
import { eventRow } from './events.js';
import { bytes, count, plural } from './format.js';
import { icon } from './icons.js';
import { parseReply } from './json.js';
import { live, onStatus, refresh } from './live.js';
import { cursorOf } from './parts.js';
import { button, dialog, empty, header, toast } from './widgets.js';

const LETTERS = 100;
const BYTES = 4 * 1024 * 1024;

export const dead = (screen, role, id) => (id ? lettersOf({ role, id }, screen.signal) : holders(screen.signal));

function holders(signal) {
  const list = h('section.panel.flush');
  onStatus(signal, () => {
    const parts = [...live.parts.values()].filter(part => part.stats.letters?.pending);
    patch(list, !parts.length ? empty('dead', 'No dead letters') : parts.map(({ role, id, stats }) => h('a.line-item', { href: link('dead', role, id) },
      icon(`${role}s`), h('strong', id), h('span.muted', `${plural(stats.letters.pending, 'letter')}, ${bytes(stats.letters.disk_bytes)}`), icon('next'))));
  });
  return [header('Dead letters', 'Events that a destination refused, or that a step failed on.'), list];
}

async function lettersOf(part, signal) {
  const route = path('sinks', cursorOf(part), 'dead');
  const list = h('section.panel.flush');

  async function load() {
    const rows = [];
    let read = 0;
    for await (const line of lines(route, signal)) {
      if (rows.push(eventRow(parseReply(line))) === LETTERS || (read += line.length) > BYTES) break;
    }
    await refresh();
    const pending = Math.max(rows.length, live.parts.get(`${part.role}/${part.id}`)?.stats.letters.pending ?? 0);
    fill(list, !rows.length ? empty('dead', 'No dead letters') : [
      h('header', h('h2', pending > rows.length ? `The oldest ${count(rows.length)} of ${count(pending)}` : plural(pending, 'letter')),
        h('div.actions', button('Purge', purge, { icon: 'delete' }), button('Replay', replay, { icon: 'history', tone: 'primary' }))),
      h('div.events', rows),
    ]);
  }
  async function replay() {
    const { delivered, refused } = await call('POST', `${route}/replay`);
    toast(`${count(delivered)} delivered, ${count(refused)} refused again`);
    await load();
  }
  async function purge() {
    if (!(await dialog(`Purge the dead letters of ${part.id}?`, h('p', 'All of them are deleted for good.'), 'Purge'))) return;
    toast(`Purged ${plural((await call('DELETE', route)).purged, 'letter')}`);
    await load();
  }
  await load();
  return [header(`Dead letters of ${part.id}`, 'Replay sends them all again. Those that are refused stay here.'), list];
}
