// A section's list: search, filters, sorting, paging, and what can be done to its rows.

import { change, get, path } from './api.js';
import { downloadBundle, uploadBundle } from './bundle.js';
import { fill, h, link, patch } from './dom.js';
import { capital, count, moment, plural } from './format.js';
import { stringify } from './json.js';
import { live } from './live.js';
import { SECTIONS } from './sections.js';
import { badge, button, dialog, empty, header, linkButton, options, search, toast } from './widgets.js';

const PAGE_SIZES = [10, 25, 50, 100];

const stateOf = entry => (entry.origin === 'file' ? 'read-only' : entry.state);
const time = (title, key) => ({ title, text: entry => (entry[key] ? moment(entry[key]) : ''), order: entry => String(Date.parse(entry[key]) || 0), time: true });

// How each list was left, so that it is the same after an edit.
const views = new Map();

export async function list(screen, section) {
  const { role, about } = SECTIONS[section];
  const [entries, pipelines] = await Promise.all([section, 'pipelines'].map(async name => (await get(name)).items ?? []));
  const pipelineOf = new Map(pipelines.flatMap(({ id, definition }) => [definition.get(section) ?? []].flat().map(member => [String(member), id])));
  for (const entry of entries) entry.pipeline = pipelineOf.get(entry.id);
  const columns = [
    { title: 'ID', text: entry => entry.id, cell: entry => h('a', { href: link(section, 'view', entry.id) }, entry.id) },
    ...SECTIONS[section].columns,
    { title: 'State', choice: true, text: stateOf, cell: entry => badge(stateOf(entry)) },
    time('Created', 'created'), time('Updated', 'updated'),
  ];
  if (!views.has(section)) views.set(section, { query: '', filters: {}, sort: 0, direction: 1, page: 0, size: 25 });
  const view = views.get(section);
  const selected = new Set();
  const texts = new Map(entries.map(entry => [entry, `${entry.id} ${stringify(entry.definition)}`.toLowerCase()]));
  let onPage = [];

  const set = changes => (Object.assign(view, { page: 0 }, changes), draw());
  const passes = entry => texts.get(entry).includes(view.query) && columns.every(({ title, text, choice }) => {
    const wanted = view.filters[title];
    return !wanted || (choice ? text(entry) === wanted : text(entry).toLowerCase().includes(wanted.toLowerCase()));
  });
  const select = (some, on) => (some.forEach(entry => (on ? selected.add(entry.id) : selected.delete(entry.id))), drawSelection());

  const all = h('input', { type: 'checkbox', 'aria-label': 'Select this page', onchange: () => select(onPage, all.checked) });
  const [titles, body, bulk, tally, pager, nothing] = [h('tr.titles'), h('tbody'), h('div.actions'), h('span.muted', { role: 'status' }), h('div.actions'), h('div')];

  function draw() {
    const order = columns[view.sort].order ?? columns[view.sort].text;
    const { compare } = new Intl.Collator([], { numeric: true });
    const found = entries.filter(passes).sort((a, b) => view.direction * compare(order(a), order(b)));
    // What a filter hides must not be deleted with what it shows.
    const ids = new Set(found.map(entry => entry.id));
    selected.forEach(id => ids.has(id) || selected.delete(id));
    const pages = Math.max(1, Math.ceil(found.length / view.size));
    view.page = Math.min(view.page, pages - 1);
    const first = view.page * view.size;
    const rows = found.slice(first, first + view.size);
    onPage = rows.filter(entry => entry.origin !== 'file');

    patch(titles, h('td'), columns.map((column, i) => h('th', { scope: 'col', 'aria-sort': i === view.sort && (view.direction > 0 ? 'ascending' : 'descending') },
      h('button', { onclick: () => set({ sort: i, direction: i === view.sort ? -view.direction : 1 }) }, column.title))), h('td'));
    fill(body, rows.map(row));
    fill(nothing, !rows.length && empty(section, entries.length ? 'Nothing matches' : `No ${section} yet`));
    patch(tally, found.length > 0 && `${count(first + 1)}–${count(first + rows.length)} of `, plural(found.length, role), found.length < entries.length && `, ${count(entries.length)} in all`);
    pager.hidden = pages === 1;
    patch(pager,
      button('Previous page', () => set({ page: view.page - 1 }), { icon: 'previous', only: true, disabled: view.page === 0 }), `${view.page + 1} / ${pages}`,
      button('Next page', () => set({ page: view.page + 1 }), { icon: 'next', only: true, disabled: view.page === pages - 1 }));
    drawSelection();
  }

  function drawSelection() {
    body.querySelectorAll('input').forEach(box => (box.checked = selected.has(box.value)));
    all.checked = onPage.length > 0 && onPage.every(entry => selected.has(entry.id));
    all.indeterminate = !all.checked && selected.size > 0;
    patch(bulk, selected.size > 0 && button(`Delete ${count(selected.size)} selected`, removeSelected, { icon: 'delete', tone: 'danger' }));
  }

  function row(entry) {
    const own = entry.origin !== 'file';
    const go = mode => linkButton(`${capital(mode)} ${entry.id}`, link(section, mode, entry.id), { icon: mode, only: true });
    return h('tr',
      h('td.pick', own && h('input', { type: 'checkbox', value: entry.id, 'aria-label': `Select ${entry.id}`, onchange: event => select([entry], event.target.checked) })),
      columns.map(({ title, text, cell, time }) => h('td', { 'data-title': title, class: time && 'time' }, (cell ?? text)(entry))),
      h('td.tools', go('view'), own && go('edit'), go('clone'),
        own && button(`Delete ${entry.id}`, async () => (await remove(section, entry)) && screen.reload(), { icon: 'delete', only: true })));
  }

  async function removeSelected() {
    const ids = [...selected];
    if (!(await confirmRemoval(plural(ids.length, role), h('p', ids.join(', '))))) return;
    await change('POST', `${section}/delete`, { body: JSON.stringify({ ids }) });
    toast(`Deleted ${plural(ids.length, role)}`);
    await screen.reload();
  }

  function filter({ title, text, choice }) {
    const value = view.filters[title] ?? '';
    const attributes = { 'aria-label': `Filter by ${title}`, value, oninput: event => set({ filters: { ...view.filters, [title]: event.target.value } }) };
    return h('td', { 'data-title': title }, choice
      ? h('select', attributes, h('option', { value: '' }, 'All'), options([...new Set([value, ...entries.map(text)])].filter(Boolean).sort()))
      : h('input', { ...attributes, size: 4, placeholder: 'Filter' }));
  }

  draw();
  const table = h('table.list', h('thead', titles, h('tr.filters', h('td.pick', all), columns.map(filter), h('td'))), body);
  return [
    header(capital(section), about,
      button('Download', downloadBundle, { icon: 'download', title: 'Download the drafts of all sections as a bundle' }),
      button('Upload', () => uploadBundle(screen.reload), { icon: 'upload', title: 'Replace the drafts of all sections with a bundle' }),
      linkButton(`Create ${role}`, link(section, 'create'), { icon: 'add', tone: 'primary' })),
    h('section.panel.flush',
      h('header', Object.assign(search(`Search ${section}`, query => set({ query })), { value: view.query }),
        button('Sort and filter', () => table.classList.toggle('sifting'), { tone: 'on-phone' }), bulk),
      h('div.scroller', table), nothing,
      h('footer', tally, h('select', { 'aria-label': 'Rows on a page', value: view.size, onchange: event => set({ size: Number(event.target.value) }) },
        PAGE_SIZES.map(size => h('option', { value: size }, `${size} a page`))), pager)),
    section === 'streams' && undeclaredStreams(entries),
  ];
}

function undeclaredStreams(entries) {
  const declared = new Set(entries.map(entry => entry.id));
  const others = (live.status?.streams ?? []).filter(stream => stream.defined && !declared.has(stream.id));
  return others.length > 0 && h('p.muted', 'These run with no definition of their own: ',
    others.map(({ id }, i) => [i > 0 && ', ', h('a', { href: link('live', 'stream', id) }, id)]));
}

const confirmRemoval = (what, details) => dialog(`Delete ${what}?`, [details, h('p.muted', 'What runs now goes on until the next deploy.')], 'Delete');

async function remove(section, entry) {
  if (!(await confirmRemoval(entry.id))) return false;
  await change('DELETE', path(section, entry.id), { etag: entry.etag });
  toast(`Deleted ${entry.id}`);
  return true;
}
