// The revisions that were deployed, and the way back to one.

import { change, get, path } from './api.js';
import { changeList } from './changes.js';
import { announce } from './deploy.js';
import { h, link } from './dom.js';
import { moment } from './format.js';
import { icon } from './icons.js';
import { badge, button, dialog, empty, header, panel } from './widgets.js';

export const history = (_, number) => (number ? revision(number) : revisions());

const origin = ({ time, origin, restores }) => [time && moment(time), origin === 'fleet' && 'from the fleet', restores != null && `restores ${restores || 'the file alone'}`].filter(Boolean).join(' · ');

async function revisions() {
  const items = (await get('revisions')).items ?? [];
  if (items.length && items.at(-1).number !== 0) items.push({ number: 0, note: 'The node’s file alone' });
  return [
    header('History', 'Open a revision to see how it differs from what runs, and to roll back to it.'),
    h('section.panel.flush', !items.length ? empty('history', 'Nothing has been deployed') : items.map(item => h('a.line-item', { href: link('history', item.number) },
      h('span.number', item.number), h('div', h('strong', item.note || `Revision ${item.number}`), h('small', origin(item))), item.current && badge('running'), icon('next')))),
  ];
}

async function revision(number) {
  const shown = await get(path('revisions', number));
  async function rollBack() {
    if (!(await dialog(`Roll back to revision ${shown.number}?`, h('p', 'It runs at once, as a new revision. Sinks keep their backlog.'), 'Roll back', 'primary'))) return;
    await announce(await change('POST', 'rollback', { body: JSON.stringify({ to: shown.number }) }));
  }
  return [
    header([`Revision ${shown.number}`, ' ', shown.current && badge('running')], [shown.note, origin(shown)].filter(Boolean).join(' · '),
      !shown.current && button('Roll back to this', rollBack, { icon: 'history', tone: 'primary' })),
    shown.changes?.length ? h('section.panel.flush', h('header', h('h2', 'What a rollback would change')), changeList(shown.changes))
      : panel(null, empty('history', 'This is the same as what runs')),
  ];
}
