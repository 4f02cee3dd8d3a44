// Small plots of the last few minutes.

import { h } from './dom.js';
import { series } from './live.js';

const LEAST_SPAN_MS = 20000;

// plot draws from zero up, with now at the right.
export function plot(key, figure) {
  const points = series(key, figure);
  const svg = (...paths) => h('svg.plot', { class: figure, viewBox: '0 0 100 30', preserveAspectRatio: 'none', 'aria-hidden': 'true' }, paths);
  if (points.length < 2) return svg();
  const now = points.at(-1)[0];
  const span = Math.max(now - points[0][0], LEAST_SPAN_MS);
  const top = 1.15 * Math.max(...points.map(([, value]) => value)) || 1;
  const x = at => (100 - (100 * (now - at)) / span).toFixed(1);
  const line = 'M' + points.map(([at, value]) => `${x(at)} ${(29 - (28 * value) / top).toFixed(1)}`).join('L');
  return svg(h('path.area', { d: `${line}V30H${x(points[0][0])}z` }), h('path.line', { d: line }));
}

export const tile = (title, figure, note, picture) => h('div.tile', h('span.muted', title), h('strong', figure), h('small', note), picture);

export const gauge = (name, used, of) => h('progress', { 'aria-label': name, max: of || 1, value: used });
