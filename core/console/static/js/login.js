// The screen that asks for the token.

import { Refusal, signIn } from './api.js';
import { fill, h } from './dom.js';
import { capital } from './format.js';
import { notice } from './widgets.js';

export function login() {
  const token = h('input', { id: 'token', type: 'password', required: true, autocomplete: 'off', pattern: '\\s*[!-~]+\\s*' });
  const trouble = h('div.stack');
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(token.value.trim());
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(trouble, notice('bad', error.status === 401 ? 'That is not this node’s token.' : capital(error.message)));
      token.select();
    }
  }
  queueMicrotask(() => token.focus());
  return h('main.login', h('form.panel.stack', { onsubmit },
    h('img', { src: 'icon.svg', alt: '', width: 44, height: 44 }), h('h1', 'Sign in to Outfall'),
    h('div.field', h('label', { for: 'token' }, 'Admin token'), token, h('small', 'It is in ', h('code', 'admin.token'), ', in the node’s data directory. This tab forgets it when it closes.')),
    trouble, h('button.button.primary', 'Sign in')));
}
