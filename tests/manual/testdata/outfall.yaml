# The node that the commands in the docs speak of. Its cloud is a port of its own.
streams:
  - { id: telemetry }
  - { id: tidied }
  - { id: received }
sources:
  - { id: ingest, kind: http, stream: telemetry, config: { listen: 127.0.0.1:8080 } }
  - { id: far_end, kind: http, stream: received, config: { listen: 127.0.0.1:8081 } }
tasks:
  - { id: tidy, stream: telemetry, sink_streams: [tidied], steps: [{ filter: celsius > 0 }] }
sinks:
  - { id: cloud, kind: http_push, stream: telemetry, config: { url: "http://127.0.0.1:8081/ingest" } }
