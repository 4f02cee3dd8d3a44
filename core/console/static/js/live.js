// Polls the node's status, and remembers enough of it to plot.

import { Refusal, request } from './api.js';
import { partsOf } from './parts.js';

const POLL_MS = 2000;
const PATIENCE_MS = 15000;
const WINDOW_MS = 5 * 60 * 1000;

// live announces 'status' after each poll. Its trouble is set while the node does not answer.
export const live = Object.assign(new EventTarget(), { status: null, parts: new Map(), past: [], trouble: null });

// whileVisible repeats work, with the pause in milliseconds that it returns, and interrupts it while the tab is hidden.
export function whileVisible(signal, work) {
  let turn;
  async function repeat() {
    turn?.abort();
    if (signal.aborted || document.hidden) return;
    const { signal: own } = (turn = new AbortController());
    try {
      while (!own.aborted) {
        const pause = await work(own);
        await new Promise(resolve => setTimeout(resolve, pause));
      }
    } catch (error) {
      if (!own.aborted) throw error;
    }
  }
  document.addEventListener('visibilitychange', repeat, { signal });
  signal.addEventListener('abort', repeat);
  repeat();
}

export async function refresh(signal) {
  let status;
  try {
    const response = await request('GET', 'status', { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)].filter(Boolean)) });
    status = await response.json();
  } catch (error) {
    if (signal?.aborted) throw error;
    live.trouble = error instanceof Refusal ? error.message : 'The node does not answer.';
  }
  if (status) record(status);
  live.dispatchEvent(new Event('status'));
  return POLL_MS;
}

function record(status) {
  const parts = partsOf(status);
  const sum = (role, figure) => [...parts.values()].reduce((total, part) => total + (part.role === role ? part[figure] : 0), 0);
  const samples = new Map([...parts].map(([key, { rate, backlog }]) => [key, { rate, backlog }]));
  samples.set('in', { rate: sum('source', 'rate') });
  samples.set('out', { rate: sum('sink', 'rate'), backlog: sum('sink', 'backlog') + sum('task', 'backlog') });
  // The browser's steady clock, since a gateway's may jump.
  const at = performance.now();
  Object.assign(live, { status, parts, trouble: null, past: [...live.past.filter(old => at - old.at < WINDOW_MS), { at, samples }] });
}

export const series = (key, figure) => live.past.filter(({ samples }) => samples.has(key)).map(({ at, samples }) => [at, samples.get(key)[figure]]);

// onStatus draws now, if there is a status, and after each poll until the screen is left.
export function onStatus(signal, draw) {
  const drawKnown = () => live.status && draw();
  live.addEventListener('status', drawKnown, { signal });
  drawKnown();
}
