// Moves all the drafts to and from a file. Its bytes pass through untouched.

import { change, request } from './api.js';
import { h } from './dom.js';
import { live } from './live.js';
import { dialog, toast } from './widgets.js';

export async function downloadBundle() {
  const href = URL.createObjectURL(await (await request('GET', 'bundle')).blob());
  h('a', { href, download: `${live.status?.id ?? 'outfall'}-bundle.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

export async function uploadBundle(done) {
  const etag = (await request('GET', 'bundle')).headers.get('ETag');
  const input = h('input', { type: 'file', accept: '.json,.yaml,.yml', 'aria-label': 'Bundle' });
  const warning = h('p', 'It replaces the drafts of every section. Secrets that a download left out are kept, and nothing runs until you deploy.');
  const chosen = dialog('Upload a bundle', [warning, input], 'Replace the drafts', 'primary');
  const go = input.closest('dialog').querySelector('.primary');
  (input.onchange = () => (go.disabled = !input.files.length))();
  if (!(await chosen)) return;
  await change('PUT', 'bundle', { body: input.files[0], etag });
  toast(`Uploaded ${input.files[0].name}`);
  await done();
}
