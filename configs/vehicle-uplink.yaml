# yaml-language-server: $schema=outfall.schema.json
#
# A vehicle with a mobile link and Wi-Fi at the depot. Alarms always go at once,
# summaries go within a daily budget, and raw data waits for the depot.
#
# It needs the drop-in can.conf, and the bus up, as vehicle.yaml does. The first
# two sinks follow the default route, so they use the Wi-Fi too where it is preferred.
node:
  labels: { fleet: north }
  uplink:
    metered: true
    bytes_per_day: 15MB            # a plan of 500 MB a month, less a tenth for IP headers
    reserve: 3MB                   # for alarms alone

streams:
  - id: bus
    wal: { max_bytes: 4GiB, on_full: drop_oldest }   # a bus does not wait

sources:
  - id: all
    kind: can
    stream: bus
    config:
      interface: can0
      dbc: vehicle.dbc

tasks:
  - id: watch
    stream: bus
    sink_streams: [alarms]
    steps:
      - filter: Coolant > 110
      - sample: { interval: 30s }  # the engine repeats its reading many times a second

  - id: summarise
    stream: bus
    sink_streams: [summaries]
    steps:
      - filter: Speed != nil
      - window: { size: 10s, fields: [Speed, Coolant], aggregates: [mean, max] }

sinks:
  - id: alarms
    kind: http_push
    stream: alarms
    config:
      url: https://fleet.example.com/v1/alarms
      auth: { token: "${cred:fleet-token}" }
      priority: 10
      catch_up: live_first
      max_buffer_age: none         # these two keys undo the metered defaults
      retry: { initial_backoff: 500ms, max_backoff: 5s }

  - id: summaries
    kind: http_push
    stream: summaries
    config:
      url: https://fleet.example.com/v1/summaries
      auth: { token: "${cred:fleet-token}" }
      catch_up: live_first         # after a tunnel, the present matters most

  - id: raw
    kind: http_push
    stream: bus
    config:
      url: https://depot.example.com/v1/raw
      auth: { token: "${cred:fleet-token}" }
      interface: wlan0
      metered: false
      priority: -10
      compression: zstd
      max_in_flight: 4
