// The node's own facts: its build, revision, clock, disk, uplink and fleet, and what is wrong with them.

import { h, link } from './dom.js';
import { bytes, capital, duration, moment, plural } from './format.js';
import { badge, facts, notice, panel } from './widgets.js';

export function nodeTroubles({ time, reloads, revision, clock, fleet, repeats_possible: repeats }) {
  const trouble = (tone, title, ...details) => notice(tone, h('strong', title), details);
  const said = text => text && h('p', capital(text));
  return [
    revision?.held?.length > 0 && trouble('bad', `Parts of revision ${revision.number} do not run`, revision.held.map(reason => h('pre', reason)),
      h('p', 'They keep their backlog. ', h('a', { href: link('deploy') }, 'Deploy'), ' says how to mend this, and starts them again.')),
    clock.state === 'wrong' && trouble('bad', 'The node’s clock is wrong', said(`It says ${moment(time)}. ` + (clock.wait_seconds > 0
      ? `Events are stored, and sinks wait ${duration(clock.wait_seconds)} more for it to be set.` : 'Events whose times cannot be corrected go out marked time_uncertain.'))),
    reloads.error && trouble('warn', 'The last reload failed, so the node does not run what its file says', h('pre', reloads.error.message)),
    fleet?.reason && trouble('warn', `The fleet’s revision ${fleet.about} does not run here`, said(fleet.reason)),
    fleet && !fleet.connected && trouble('warn', 'The fleet cannot be reached, so the node runs what it has', said(fleet.last_error?.message)),
    repeats && trouble('warn', 'Sinks may repeat events', said(repeats)),
  ];
}

export function nodeFacts(status) {
  const { revision, clock, flash, uplink: { budget, metered }, fleet } = status;
  return [
    panel('Node', facts([
      ['Version', status.version], ['Started', moment(status.started)],
      ['Revision', revision?.number ? h('a', { href: link('history', revision.number) }, [revision.number, revision.note].filter(Boolean).join(' · ')) : 'the file alone'],
      ['Config hash', h('code', status.config_hash.slice(0, 16))],
    ])),
    panel('Clock and disk', facts([
      ['Clock', clock.state && badge(clock.state)],
      ['Clock was set', clock.steps > 0 && `${plural(clock.steps, 'time')}, ${duration(Math.abs(clock.step_seconds))} ${clock.step_seconds < 0 ? 'back' : 'forward'}`],
      ['Written since the start', bytes(flash.written_bytes)], ['Written in a day', flash.bytes_per_day == null ? 'not known yet' : bytes(flash.bytes_per_day)],
      ['Sources stop at', `${bytes(status.min_free_bytes)} free`],
    ])),
    (metered || budget) && panel('Uplink', facts([
      ['Metered', metered ? 'yes' : 'no'], ['Spent today', budget && `${bytes(budget.spent_bytes)} of ${bytes(budget.bytes_per_day)}`],
      ['Reserve', budget?.reserve_bytes > 0 && bytes(budget.reserve_bytes)], ['Renews in', budget && duration(budget.seconds_to_renewal)],
    ])),
    fleet && panel('Fleet', facts([
      ['Bucket', fleet.bucket], ['Link', badge(fleet.connected ? 'connected' : 'offline')], ['Last contact', fleet.last_contact ? moment(fleet.last_contact) : 'never'],
      ['Fleet’s revision here', fleet.revision || 'none'], [fleet.about ? `Fleet’s revision ${fleet.about}` : 'State', fleet.state && badge(fleet.state)],
    ])),
  ];
}
