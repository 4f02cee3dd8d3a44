// The node's own facts: its build, revision, clock, disk, uplink and fleet.

import { h, link } from './dom.js';
import { bytes, duration, moment, plural } from './format.js';
import { badge, facts, panel } from './widgets.js';

export function nodeFacts(status) {
  const { revision, clock, flash, uplink: { budget, metered }, fleet } = status;
  return [
    panel('Node', facts([
      ['Version', status.version], ['Started', moment(status.started)],
      ['Revision', revision?.number ? h('a', { href: link('history', revision.number) }, [revision.number, revision.note].filter(Boolean).join(' · ')) : 'the file alone'],
      ['Config hash', h('code', status.config_hash.slice(0, 16))],
    ])),
    panel('Clock and disk', facts([
      ['Clock', clock.state && badge(clock.state)], ['Sinks wait for it', clock.wait_seconds > 0 && `${duration(clock.wait_seconds)} more`],
      ['Clock was set', clock.steps > 0 && `${plural(clock.steps, 'time')}, by ${duration(clock.step_seconds)}`],
      ['Written since the start', bytes(flash.written_bytes)], ['Written in a day', flash.bytes_per_day == null ? 'not known yet' : bytes(flash.bytes_per_day)],
      ['Sources stop at', `${bytes(status.min_free_bytes)} free`],
    ])),
    (metered || budget) && panel('Uplink', facts([
      ['Metered', metered ? 'yes' : 'no'], ['Spent today', budget && `${bytes(budget.spent_bytes)} of ${bytes(budget.bytes_per_day)}`],
      ['Reserve', budget?.reserve_bytes > 0 && bytes(budget.reserve_bytes)], ['Renews in', budget && duration(budget.seconds_to_renewal)],
    ])),
    fleet && panel('Fleet', facts([
      ['Bucket', fleet.bucket], ['Link', badge(fleet.connected ? 'connected' : 'offline')], ['Last contact', fleet.last_contact ? moment(fleet.last_contact) : 'never'],
      ['Last error', fleet.last_error?.message], ['Runs revision', fleet.revision || 'none'],
      [fleet.about ? `Revision ${fleet.about}` : 'State', fleet.state && badge(fleet.state)], ['Reason', fleet.reason],
    ])),
  ];
}
