// The icons, each one stroked path on a grid of 24.

import { h } from './dom.js';

const PATHS = {
  overview: 'M3 12h4l3-8 4 16 3-8h4',
  tail: 'M5 7l5 5-5 5M13 17h6',
  dead: 'M3 6h18v12H3zM3 7l9 6 9-6',
  streams: 'M3 7q4.5-3 9 0t9 0M3 12q4.5-3 9 0t9 0M3 17q4.5-3 9 0t9 0',
  sources: 'M3 12h12M11 8l4 4-4 4M14 4h6v16h-6',
  tasks: 'M4 5h16l-6 8v6l-4-2v-4z',
  pipelines: 'M3 4h6v6H3zM15 14h6v6h-6zM9 7h9v7',
  sinks: 'M9 12h12M17 8l4 4-4 4M10 4H4v16h6',
  deploy: 'M12 20V8M7 13l5-5 5 5M5 4h14',
  history: 'M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5M12 8v4l3 2',
  add: 'M12 5v14M5 12h14',
  view: 'M2 12q4-7 10-7t10 7q-4 7-10 7T2 12M9.5 12a2.5 2.5 0 1 0 5 0 2.5 2.5 0 1 0-5 0',
  edit: 'M4 20l1-5L16 4l4 4L9 19zM14 6l4 4',
  clone: 'M9 9h11v11H9zM5 15H4V4h11v1',
  delete: 'M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13',
  download: 'M12 4v11M7 10l5 5 5-5M5 20h14',
  upload: 'M12 15V4M7 9l5-5 5 5M5 20h14',
  close: 'M6 6l12 12M18 6L6 18',
  up: 'M6 15l6-6 6 6',
  down: 'M6 9l6 6 6-6',
  previous: 'M15 6l-6 6 6 6',
  next: 'M9 6l6 6-6 6',
  pause: 'M8 5v14M16 5v14',
  resume: 'M7 5l12 7-12 7z',
  menu: 'M4 7h16M4 12h16M4 17h16',
};

export const icon = name => h('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': 'true' }, h('path', { d: PATHS[name] }));
