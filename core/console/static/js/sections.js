// The sections of a node's definitions, and the columns that their lists have.

const text = (title, key, otherwise = '') => ({ title, text: entry => [entry.definition.get(key) ?? otherwise].flat().join(', ') });

const nested = (title, group, key, otherwise) => ({ title, text: entry => String(entry.definition.get(group)?.get?.(key) ?? otherwise) });

export const isTrue = value => /^(true|yes|on)$/i.test(String(value));

const name = text('Name', 'name');
const enabled = { title: 'Enabled', choice: true, text: entry => (isTrue(entry.definition.get('enabled') ?? true) ? 'yes' : 'no') };
const ownStream = entry => (isTrue(entry.definition.get('auto_create_stream')) ? entry.id : String(entry.definition.get('stream') ?? ''));
const stream = { title: 'Stream', text: entry => ownStream(entry) || (entry.pipeline ? `pipeline ${entry.pipeline}` : 'default') };
const connector = defaultKind => [name, { ...text('Kind', 'kind', defaultKind), choice: true }, stream, enabled];
const steps = { title: 'Steps', text: entry => [entry.definition.get('steps') ?? []].flat().flatMap(step => (step instanceof Map ? [...step.keys()] : [])).join(', ') };

export const SECTIONS = {
  streams: {
    role: 'stream', about: 'Logs on disk between sources and sinks. A stream needs a definition only for settings of its own.',
    columns: [nested('Most disk', 'wal', 'max_bytes', 'default'), nested('When full', 'wal', 'on_full', 'default'), nested('Retain', 'wal', 'retain', 'default')],
  },
  sources: { role: 'source', about: 'Where events come from.', columns: connector() },
  tasks: { role: 'task', about: 'What happens to events between streams.', columns: [name, stream, steps, enabled] },
  pipelines: {
    role: 'pipeline', about: 'Sources, tasks and sinks put together without naming streams.',
    columns: [name, text('Sources', 'sources'), text('Tasks', 'tasks'), text('Sinks', 'sinks')],
  },
  sinks: { role: 'sink', about: 'Where events go.', defaultKind: 'stdout', columns: connector('stdout') },
};

// streamsOf names every stream that the entries of all sections declare, create or mention.
export function streamsOf(entries) {
  return [
    'default', ...[...entries.streams, ...entries.pipelines].map(entry => entry.id),
    ...[...entries.sources, ...entries.tasks, ...entries.sinks].flatMap(entry => [ownStream(entry), entry.definition.get('sink_streams') ?? []].flat()),
  ].filter(Boolean).map(String);
}
