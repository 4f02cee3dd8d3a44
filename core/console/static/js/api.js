// Calls the node's API with the token, which lasts as long as the tab.

import { parseReply } from './json.js';

const TOKEN = 'outfall.token';

// session announces 'change' when the token comes or goes, and 'drafts' when they or the revision may have changed,
// with the difference as its detail if that is at hand.
export const session = new EventTarget();

export const signedIn = () => sessionStorage.getItem(TOKEN) !== null;

export async function signIn(token) {
  await request('GET', 'status', { token });
  sessionStorage.setItem(TOKEN, token);
  session.dispatchEvent(new Event('change'));
}

export function signOut() {
  if (!signedIn()) return;
  sessionStorage.removeItem(TOKEN);
  session.dispatchEvent(new Event('change'));
}

// A Refusal is a call that failed. Its status is 0 if there was no answer.
export class Refusal extends Error {
  constructor(status, message, problems) {
    super(message);
    this.status = status;
    this.problems = problems ?? [];
  }
}

export const path = (...parts) => parts.map(encodeURIComponent).join('/');

export async function request(method, route, { body, etag, signal, token = sessionStorage.getItem(TOKEN) } = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  if (body !== undefined) headers['Content-Type'] = 'application/json';
  if (etag) headers['If-Match'] = etag;
  const response = await fetch(`api/v1/${route}`, { method, headers, body, signal, cache: 'no-store', credentials: 'omit' }).catch(error => {
    throw signal?.aborted ? error : new Refusal(0, 'The node does not answer.');
  });
  if (response.ok) return response;
  if (response.status === 401) signOut();
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(response.status, reply.error ?? `The node answered ${response.status}.`, reply.problems);
}

export async function call(method, route, options) {
  const text = await (await request(method, route, options)).text();
  return text ? parseReply(text) : null;
}

export const get = route => call('GET', route);

// change is a call that changes the drafts or the deployed revision.
export async function change(method, route, options) {
  const reply = await call(method, route, options);
  session.dispatchEvent(new Event('drafts'));
  return reply;
}

// lines gives a reply's JSON lines as they come, and hangs up when the caller stops.
export async function* lines(route, signal) {
  const reader = (await request('GET', route, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = '';
    for (let chunk; !(chunk = await reader.read()).done;) {
      const parts = chunk.value.split('\n');
      parts[0] = rest + parts[0];
      rest = parts.pop();
      yield* parts;
    }
  } finally {
    reader.cancel().catch(() => {}); // it fails if the connection has, which read reports
  }
}
