// Starts the console: the login, or the frame with the screen that the address names.

import { Refusal, session, signedIn } from './api.js';
import { dead } from './dead.js';
import { deploy } from './deploy.js';
import { fill, h } from './dom.js';
import { editor } from './editor.js';
import { frame, markPlace } from './frame.js';
import { history as revisions } from './history.js';
import { list } from './list.js';
import { live, refresh, whileVisible } from './live.js';
import { login } from './login.js';
import { overview } from './overview.js';
import { part } from './part.js';
import { SECTIONS } from './sections.js';
import { tail } from './tail.js';
import { button, dialog, header, refusal } from './widgets.js';

// A screen takes {signal, reload} and the rest of the address, and gives its content.
// The signal tells it when it is left. It may set unsaved, a function, to be asked first.
const SCREENS = new Map(Object.entries({ overview, live: part, tail, dead, deploy, history: revisions }));
for (const section of Object.keys(SECTIONS)) {
  SCREENS.set(section, (screen, mode, id) => (mode ? editor(screen, section, mode, id) : list(screen, section)));
}

const main = h('main.stack');
let visit, shown;

async function show() {
  shown?.leave.abort();
  const leave = new AbortController();
  const screen = (shown = { leave, signal: leave.signal, reload: show, address: location.hash });
  const [name, ...rest] = location.hash.slice(2).split('/').map(text => new URLSearchParams(`v=${text}`).get('v'));
  const place = SCREENS.has(name) ? name : 'overview';
  markPlace(place === 'live' ? 'overview' : place);
  main.inert = true;
  let content;
  try {
    if (!live.status) await refresh();
    content = await SCREENS.get(place)(screen, ...rest);
  } catch (error) {
    if (screen.signal.aborted) return;
    if (!(error instanceof Refusal)) reportError(error);
    content = [header('This cannot be shown', null, button('Try again', show)), refusal(new Refusal(0, error.message, error.problems))];
  }
  if (screen.signal.aborted) return;
  fill(main, content);
  main.inert = false;
  scrollTo(0, 0);
  const title = main.querySelector('h1');
  title?.focus({ preventScroll: true });
  document.title = [title?.firstChild.textContent, live.status?.id, 'Outfall'].filter(Boolean).join(' · ');
}

async function navigate() {
  if (shown.unsaved?.()) {
    const wanted = location.hash;
    history.replaceState(null, '', shown.address);
    if (!(await dialog('Discard your changes?', h('p', 'They have not been saved.'), 'Discard'))) return;
    history.replaceState(null, '', wanted || '#/');
  }
  await show();
}

function start() {
  visit?.abort();
  shown?.leave.abort();
  fill(main);
  document.querySelectorAll('dialog').forEach(open => open.close());
  const app = document.getElementById('app');
  if (!signedIn()) return fill(app, login());
  const { signal } = (visit = new AbortController());
  fill(app, frame(main, signal));
  addEventListener('hashchange', navigate, { signal });
  addEventListener('beforeunload', event => shown.unsaved?.() && event.preventDefault(), { signal });
  whileVisible(signal, refresh);
  show();
}

session.addEventListener('change', start);
start();
