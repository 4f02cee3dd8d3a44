// Deploy: how the drafts differ from what runs, and the button that runs them.

import { Refusal, change, get, session } from './api.js';
import { changeList } from './changes.js';
import { fill, h, link } from './dom.js';
import { plural } from './format.js';
import { live, refresh } from './live.js';
import { button, dialog, empty, header, notice, panel, problemList, refusal, toast } from './widgets.js';

export async function deploy(screen) {
  const [diff] = await Promise.all([get('diff'), refresh()]);
  session.dispatchEvent(new CustomEvent('drafts', { detail: diff }));
  const [changes, problems] = [diff.changes ?? [], diff.problems ?? []];
  const errors = problems.filter(problem => problem.severity !== 'warning');
  const warnings = problems.filter(problem => problem.severity === 'warning');
  const note = h('input', { name: 'note', placeholder: 'A note for the history', 'aria-label': 'Note', maxlength: 200, autocomplete: 'off' });
  const trouble = h('div.stack', errors.length > 0 && notice('bad', h('strong', 'These stop the deploy'), problemList(errors, true),
    h('div.actions', button('Check again', screen.reload))));

  async function run() {
    try {
      await announce(await change('POST', 'deploy', { body: JSON.stringify({ note: note.value }), etag: diff.etag }));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(trouble, error.status !== 412 ? refusal(error)
        : notice('warn', h('strong', 'Someone else changed the drafts'), h('p', 'Nothing was deployed.'), h('div.actions', button('Show the new difference', screen.reload))));
      scrollTo(0, 0);
    }
  }
  // A deploy that changes nothing still starts what was held, once the cause is gone.
  const held = live.status?.revision?.held?.length > 0;
  return [
    header('Deploy', `The drafts against ${diff.revision ? `revision ${diff.revision}` : 'the node’s file'}. Only what changed restarts.`), trouble,
    warnings.length > 0 && notice('warn', problemList(warnings, true)),
    !changes.length && !held ? panel(null, empty('deploy', 'Nothing to deploy', h('p', 'The drafts are what runs.'))) : [
      live.status?.fleet && notice('info', 'This node belongs to a fleet. What you deploy here runs until the fleet’s next revision replaces it.'),
      changes.length ? h('section.panel.flush', changeList(changes)) : panel(null, empty('deploy', 'No draft has changed', h('p', 'Parts of this revision do not run. A deploy tries them again.'))),
      h('form.actions.sticky', { onsubmit: event => event.preventDefault() }, note,
        button(changes.length ? `Deploy ${plural(changes.length, 'change')}` : 'Deploy again', run, { icon: 'deploy', tone: 'primary', type: 'submit', disabled: errors.length > 0 })),
    ],
  ];
}

// announce tells what a deploy or a rollback did, and goes to where that shows.
export async function announce({ revision, started, stopped, warnings }) {
  await refresh();
  toast(`Revision ${revision.number} runs: ${started?.length ?? 0} started, ${stopped?.length ?? 0} stopped`);
  location.hash = link('overview');
  if (warnings?.length) dialog('Deployed, with warnings', warnings.map(warning => notice('warn', h('pre', warning))));
}
