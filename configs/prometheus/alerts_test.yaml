# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a node that misses a few scrapes is not down
    interval: 1m
    input_series:
      - { series: 'up{job="outfall", instance="gw"}', values: "1 0 0 1 0x10" }
      - { series: 'up{job="other", instance="gw"}', values: "0x14" }
    alert_rule_test:
      - { alertname: OutfallDown, eval_time: 8m }
      - alertname: OutfallDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: outfall, instance: gw }
            exp_annotations: { summary: "gw cannot be scraped: the node is down, or its link is." }

  - name: only a stream that keeps filling fast is full soon
    interval: 1m
    input_series:
      - { series: 'outfall_stream_seconds_until_full{instance="gw", stream="fast"}', values: "7800-60x20" }
      - { series: 'outfall_stream_seconds_until_full{instance="gw", stream="slow"}', values: "86400-60x20" }
      - { series: 'outfall_stream_seconds_until_full{instance="gw", stream="burst"}', values: "600x3 Inf Inf Inf Inf Inf Inf Inf Inf" }
    alert_rule_test:
      - { alertname: OutfallDiskFullSoon, eval_time: 9m }
      - alertname: OutfallDiskFullSoon
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: gw, stream: fast }
            exp_annotations: { summary: "Stream fast on gw will be full in 2h 0m 0s." }

  - name: a stream is full until it has drained
    interval: 1m
    input_series:
      - { series: 'outfall_stream_accepting{instance="gw", stream="s"}', values: "1 0 0 0 1" }
    alert_rule_test:
      - { alertname: OutfallStreamNotAccepting, eval_time: 2m }
      - alertname: OutfallStreamNotAccepting
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: gw, stream: s }
            exp_annotations: { summary: "Stream s on gw takes no events: it is full, or its disk fails." }
      - { alertname: OutfallStreamNotAccepting, eval_time: 4m }

  - name: a source that goes from one failure to another keeps failing
    interval: 1m
    input_series:
      - { series: 'outfall_source_state{instance="gw", source="a", state="retrying"}', values: "1 1 1 0 0 0" }
      - { series: 'outfall_source_state{instance="gw", source="a", state="blocked"}', values: "0 0 0 1 1 1" }
      - { series: 'outfall_source_state{instance="gw", source="b", state="retrying"}', values: "0x5" }
      - { series: 'outfall_source_state{instance="gw", source="b", state="running"}', values: "1x5" }
    alert_rule_test:
      - { alertname: OutfallSourceFailing, eval_time: 4m }
      - alertname: OutfallSourceFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: gw, source: a }
            exp_annotations: { summary: "Source a on gw keeps failing." }

  - name: an outage does not block a sink, but in the end puts it behind
    interval: 1m
    input_series:
      - { series: 'outfall_sink_state{instance="gw", sink="refused", stream="s", state="blocked"}', values: "1x70" }
      - { series: 'outfall_sink_state{instance="gw", sink="cut-off", stream="s", state="blocked"}', values: "0x70" }
      - { series: 'outfall_sink_state{instance="gw", sink="cut-off", stream="s", state="degraded"}', values: "1x70" }
      - { series: 'outfall_sink_lag_seconds{instance="gw", sink="cut-off", stream="s"}', values: "0+60x70" }
    alert_rule_test:
      - { alertname: OutfallSinkBlocked, eval_time: 4m }
      - alertname: OutfallSinkBlocked
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: gw, sink: refused, stream: s }
            exp_annotations: { summary: "Sink refused on gw is blocked until someone fixes the cause." }
      - { alertname: OutfallSinkBehind, eval_time: 65m }
      - alertname: OutfallSinkBehind
        eval_time: 66m
        exp_alerts:
          - exp_labels: { severity: warning, instance: gw, sink: cut-off, stream: s }
            exp_annotations: { summary: "Sink cut-off on gw is 1h 6m 0s behind." }

  - name: one new drop is enough, and old or intended ones are not
    interval: 1m
    input_series:
      - { series: 'outfall_sink_dropped_events_total{instance="gw", sink="a", stream="s", reason="max_lag"}', values: "0x4 1x30" }
      - { series: 'outfall_sink_dropped_events_total{instance="gw", sink="a", stream="s", reason="evicted"}', values: "7x35" }
      - { series: 'outfall_sink_dropped_events_total{instance="gw", sink="a", stream="s", reason="skipped"}', values: "0x4 900x30" }
      - { series: 'outfall_source_dropped_events_total{instance="gw", source="b", reason="not_stored"}', values: "_x5 3x30" }
    alert_rule_test:
      - { alertname: OutfallEventsDropped, eval_time: 4m }
      - alertname: OutfallEventsDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: gw, sink: a, stream: s, reason: max_lag }
            exp_annotations: { summary: "Sink a on gw has dropped events: max_lag." }
          - exp_labels: { severity: critical, instance: gw, source: b, reason: not_stored }
            exp_annotations: { summary: "Source b on gw has dropped events: not_stored." }
      - { alertname: OutfallEventsDropped, eval_time: 21m }

  - name: dead letters are reported until they are replayed or purged
    interval: 1m
    input_series:
      - { series: 'outfall_sink_dead_letters{instance="gw", sink="a", stream="s"}', values: "0 2x60 0" }
      - { series: 'outfall_task_dead_letters{instance="gw", task="t", stream="s"}', values: "0 3x60 0" }
    alert_rule_test:
      - { alertname: OutfallDeadLetters, eval_time: 0m }
      - alertname: OutfallDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, instance: gw, sink: a, stream: s }
            exp_annotations: { summary: "Sink a on gw holds 2 dead letters." }
          - exp_labels: { severity: warning, instance: gw, task: t, stream: s }
            exp_annotations: { summary: "Task t on gw holds 3 dead letters." }
      - { alertname: OutfallDeadLetters, eval_time: 62m }

  - name: a bad file that is put right at once is not reported
    interval: 1m
    input_series:
      - { series: 'outfall_last_reload_successful{instance="gw"}', values: "1 0 0 1 0x10" }
    alert_rule_test:
      - { alertname: OutfallReloadFailed, eval_time: 8m }
      - alertname: OutfallReloadFailed
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, instance: gw }
            exp_annotations: { summary: "gw refused its file, and might not start again with it." }

  - name: a clock that is set soon after a boot is not reported
    interval: 1m
    input_series:
      - { series: 'outfall_clock_state{instance="gw", state="wrong"}', values: "1x3 0 1x20" }
    alert_rule_test:
      - { alertname: OutfallClockWrong, eval_time: 14m }
      - alertname: OutfallClockWrong
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: gw, state: wrong }
            exp_annotations: { summary: "The clock of gw is plainly wrong." }

  - name: held parts and a fleet's failed revision are reported alike
    interval: 1m
    input_series:
      - { series: 'outfall_revision_held_parts{instance="a"}', values: "0 2x10" }
      - { series: 'outfall_fleet_failed{instance="b"}', values: "0 1x10" }
    alert_rule_test:
      - { alertname: OutfallRevisionNotRunning, eval_time: 5m }
      - alertname: OutfallRevisionNotRunning
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a does not run all that was deployed to it." }
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: "b does not run all that was deployed to it." }
