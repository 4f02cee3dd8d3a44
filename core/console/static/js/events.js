// Shows an event or a dead letter as a row that unfolds.

import { h } from './dom.js';
import { clock, moment } from './format.js';
import { stringify } from './json.js';
import { facts } from './widgets.js';

const SUMMARY_CHARACTERS = 300;
const BODY_CHARACTERS = 16384;

const cut = (text, most) => (text.length > most ? text.slice(0, most) + '…' : text);

const payloadOf = (event, margin) => ('payload' in event ? stringify(event.payload, margin) : event.text ?? `base64: ${event.payload_base64 ?? ''}`);

export const eventRow = event => h('details.event',
  h('summary',
    h('time', clock(event.time)), event.topic && h('span.topic', event.topic),
    h('code', cut(payloadOf(event), SUMMARY_CHARACTERS)), event.reason && h('span.reason', event.reason)),
  facts([['ID', event.id], ['Time', event.time], ['Class', event.class], ['Reason', event.reason], ['Set aside', event.set_aside && moment(event.set_aside)],
    ...Object.entries(event.attributes ?? {})]),
  h('pre', cut(payloadOf(event, '\n'), BODY_CHARACTERS)));
