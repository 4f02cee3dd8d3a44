// Draws the live graph. CSS places the cards, in columns or on a phone in one, and the lines follow where they fell.

import { h, link, patch } from './dom.js';
import * as format from './format.js';
import { icon } from './icons.js';
import { around, columnsOf, flowsOf } from './layout.js';
import { live, onStatus } from './live.js';
import { inTrouble } from './parts.js';
import { plot } from './plot.js';
import { badge, button, empty, linkButton, search } from './widgets.js';

// How many flows, and cards in a column, are drawn before the user asks for more.
const FLOWS = 8;
const CARDS = 6;

export function graph(signal) {
  let query = '';
  let flowLimit = FLOWS;
  const cardLimits = new Map();
  const canvas = h('div.graph');

  function column(parts, name) {
    const limit = cardLimits.get(name) ?? CARDS;
    const shown = new Set([...parts].sort((a, b) => inTrouble(b) - inTrouble(a)).slice(0, limit));
    return h('div.column', parts.filter(part => shown.has(part)).map(card),
      parts.length > limit && button(`${format.count(parts.length - limit)} more`, () => (cardLimits.set(name, limit + 4 * CARDS), draw())));
  }

  function draw() {
    const matches = part => `${part.id} ${part.role} ${part.stats.kind ?? ''} ${part.state}`.toLowerCase().includes(query);
    const flows = flowsOf(live.parts).map(flow => [flow, around(flow, matches)]).filter(([, wanted]) => wanted.size);
    patch(canvas,
      flows.slice(0, flowLimit).map(([flow, wanted]) => h('div.scroller', h('div.flow', h('svg.lines', { 'aria-hidden': 'true' }),
        columnsOf(flow).map((parts, i) => column(parts.filter(part => wanted.has(part)), `${flow[0].key}/${i}`))))),
      flows.length > flowLimit && h('footer', button(format.plural(flows.length - flowLimit, 'more flow'), () => ((flowLimit += FLOWS), draw()))),
      !flows.length && (query ? empty('overview', 'Nothing matches')
        : empty('overview', 'Nothing runs yet', h('p', 'Create a source and a sink, then deploy them.'), linkButton('Create source', link('sources', 'create'), { tone: 'primary' }))));
    connect();
  }

  const connect = () => canvas.querySelectorAll('.flow').forEach(drawLines);
  const resized = new ResizeObserver(connect);
  resized.observe(canvas);
  signal.addEventListener('abort', () => resized.disconnect());
  onStatus(signal, draw);
  return h('section.panel.flush', h('header', h('h2', 'Flow'), search('Find by id, kind or state', text => ((query = text), draw()))), canvas);
}

function card(part) {
  const { role, stats } = part;
  const notes = {
    source: () => `${format.compact(stats.events)} taken`,
    stream: () => (stats.seconds_until_full != null ? `full in ${format.duration(stats.seconds_until_full)}` : stats.logged ? format.bytes(stats.disk_bytes) : 'in memory'),
  };
  const reason = inTrouble(part) ? part.error : stats.waits_for && `Waits for ${stats.waits_for}`;
  return h('a.card', { href: link('live', role, part.id), class: part.tone, 'data-key': part.key },
    h('div.name', icon(`${role}s`), h('strong', { title: part.id }, part.id)),
    h('div.row', h('small', role === 'task' ? role : stats.kind ?? role), part.state === 'running' ? h('span.dot', { role: 'img', 'aria-label': 'running' }) : badge(part.state)),
    h('div.row', h('b', format.rate(part.rate)), h('small', notes[role]?.() ?? `${format.compact(part.backlog)} behind`)),
    reason && h('small.reason', { title: reason }, reason),
    plot(part.key, 'rate'));
}

function drawLines(flow) {
  const cards = new Map([...flow.querySelectorAll('.card')].map(element => [element.dataset.key, element]));
  const stacked = getComputedStyle(flow).flexDirection === 'column';
  const middle = element => element.offsetTop + element.offsetHeight / 2;
  patch(flow.firstChild, [...cards].map(([key, start]) => live.parts.get(key)?.to.filter(to => cards.has(to.key)).map(to => {
    const from = live.parts.get(key);
    const end = cards.get(to.key);
    const [x1, y1, x2, y2] = [start.offsetLeft + (stacked ? 0 : start.offsetWidth), middle(start), end.offsetLeft, middle(end)];
    const bend = stacked ? x1 - Math.min(32, 12 + (y2 - y1) / 16) : (x1 + x2) / 2;
    const shift = stacked ? 10 : 0;
    const connector = from.role === 'stream' ? to : from;
    return h('path', {
      class: inTrouble(connector) ? connector.tone : connector.rate >= 0.05 && 'moving',
      d: `M${x1} ${y1 + shift}C${bend} ${y1 + shift} ${bend} ${y2 - shift} ${x2} ${y2 - shift}`,
    });
  })));
}
