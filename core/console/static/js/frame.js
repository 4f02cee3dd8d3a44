// What surrounds every screen: the navigation, with its counts, and the state of the connection.

import { Refusal, get, session, signOut } from './api.js';
import { h, link, patch } from './dom.js';
import { compact } from './format.js';
import { icon } from './icons.js';
import { live } from './live.js';
import { button, notice } from './widgets.js';

const PLACES = {
  Watch: { overview: 'Overview', tail: 'Live tail', dead: 'Dead letters' },
  Define: { streams: 'Streams', sources: 'Sources', tasks: 'Tasks', pipelines: 'Pipelines', sinks: 'Sinks' },
  Release: { deploy: 'Deploy', history: 'History' },
};

export function frame(main, signal) {
  const counts = { dead: h('span.count.warn'), deploy: h('span.count.info') };
  const [node, lost] = [h('small'), h('div.lost')];
  const menu = button('Menu', () => (menu.ariaExpanded = String(menu.ariaExpanded !== 'true')), { icon: 'menu', only: true, 'aria-expanded': 'false' });

  let revision;
  live.addEventListener('status', () => {
    // The first status, or a deploy from anywhere.
    if (live.status && revision !== (live.status.revision?.number ?? 0)) countChanges();
    revision = live.status ? live.status.revision?.number ?? 0 : undefined;
    const letters = [...live.parts.values()].reduce((sum, part) => sum + (part.stats.letters?.pending ?? 0), 0);
    patch(counts.dead, letters > 0 && compact(letters));
    patch(node, live.status?.id);
    patch(lost, live.trouble && notice('bad', `${live.trouble} What you see may be out of date.`));
  }, { signal });

  async function countChanges(event) {
    const diff = event?.detail ?? await get('diff').catch(error => (error instanceof Refusal ? {} : Promise.reject(error)));
    patch(counts.deploy, diff.changes?.length > 0 && compact(diff.changes.length));
  }
  session.addEventListener('drafts', countChanges, { signal });

  return h('div.frame',
    button('Skip to the content', () => main.querySelector('h1')?.focus(), { tone: 'skip' }),
    h('aside',
      h('div.brand', h('img', { src: 'icon.svg', alt: '', width: 32, height: 32 }), h('div', h('strong', 'Outfall'), node)), menu,
      h('nav', { onclick: () => (menu.ariaExpanded = 'false') },
        Object.entries(PLACES).map(([group, places]) => [h('small', group),
          Object.entries(places).map(([place, title]) => h('a', { href: link(place), 'data-place': place }, icon(place), title, counts[place]))]),
        button('Sign out', signOut))),
    h('div.content', lost, main));
}

export function markPlace(place) {
  for (const item of document.querySelectorAll('[data-place]')) item.ariaCurrent = item.dataset.place === place ? 'page' : null;
}
