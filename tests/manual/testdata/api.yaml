# The page adds a sink to the stream default, which has no event to send.
streams: [{ id: default }]
sources: [{ id: ingest, kind: http, stream: telemetry, config: { listen: 127.0.0.1:8080 } }]
sinks: [{ id: local, kind: memory, stream: telemetry }]
