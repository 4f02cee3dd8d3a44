// The live tail. It shows all of a slow stream and a sample of a fast one, so that its cost to the node has a bound.

import { lines, path } from './api.js';
import { fill, h, link, patch } from './dom.js';
import { eventRow } from './events.js';
import { plural } from './format.js';
import { parseReply } from './json.js';
import { live, onStatus, whileVisible } from './live.js';
import { button, empty, header, notice, options, panel, search } from './widgets.js';

// A second's allowance. Half of a request looks back, over what came since the one before.
const EVENTS = 100;
const BYTES = 256 * 1024;
const ROWS = 200;

export function tail({ signal }, chosen) {
  const streams = (live.status?.streams ?? []).map(stream => stream.id);
  const stream = chosen ?? streams[0];
  if (!stream) return [header('Live tail'), panel(null, empty('tail', 'There is no stream yet'))];

  const [rows, trouble, controls] = [h('div.events', { 'data-empty': 'Waiting for events…' }), h('div.stack'), h('div.actions')];
  let query = '';
  let last = EVENTS / 2;
  let newest, following;
  const sift = row => (row.hidden = !row.textContent.toLowerCase().includes(query));

  function show(event) {
    const [, epoch, digits] = event.id.match(/^(.*?)(\d+)$/);
    const gap = newest?.epoch === epoch ? Number(digits) - newest.offset - 1 : 0;
    if (gap < 0) return;
    newest = { epoch, offset: Number(digits) };
    for (const row of [gap > 0 && h('div.gap', `${plural(gap, 'event')} not shown`), eventRow(event)].filter(Boolean)) {
      if (query) sift(row);
      rows.prepend(row);
    }
    while (rows.childElementCount > ROWS) rows.lastChild.remove();
  }

  async function sample(turn) {
    const started = performance.now();
    let [events, bytes] = [0, 0];
    try {
      for await (const line of lines(`${path('streams', stream, 'events')}?follow=true&last=${last}&count=${EVENTS}`, turn)) {
        fill(trouble);
        const event = parseReply(line);
        if (event.id) show(event);
        events++;
        if ((bytes += line.length) > BYTES) break;
      }
      last = Math.floor(events / 2);
    } catch (error) {
      if (turn.aborted) throw error;
      fill(trouble, notice('warn', `The tail broke off, and will try again: ${error.message}`));
    }
    return 1000 * Math.max(1, bytes / BYTES) - (performance.now() - started);
  }

  function toggle() {
    following?.abort();
    following = following ? null : new AbortController();
    if (following) whileVisible(AbortSignal.any([signal, following.signal]), sample);
    patch(controls, button(following ? 'Pause' : 'Resume', toggle, { icon: following ? 'pause' : 'resume' }), button('Clear', () => fill(rows)));
  }
  toggle();

  const picker = h('select', { 'aria-label': 'Stream', onchange: () => (location.hash = link('tail', picker.value)) });
  onStatus(signal, () => {
    patch(picker, options([...new Set([stream, ...(live.status.streams ?? []).map(({ id }) => id)])].sort()));
    picker.value = stream;
  });
  return [
    header('Live tail', 'Newest first. A fast stream is sampled, so watching does not slow it.'), trouble,
    h('section.panel.flush', h('header', picker, search('Filter what is shown', text => ((query = text), [...rows.children].forEach(sift))), controls), rows),
  ];
}
