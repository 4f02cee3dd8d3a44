# Alert rules for Outfall. docs/operations.md says what to do about each.
# OutfallDown takes the scrape job to be called outfall.
groups:
  - name: outfall
    rules:
      - alert: OutfallDown
        expr: up{job="outfall"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped: the node is down, or its link is."

      - alert: OutfallDiskFullSoon
        expr: outfall_stream_seconds_until_full < 6 * 3600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Stream {{ $labels.stream }} on {{ $labels.instance }} will be full in {{ $value | humanizeDuration }}."

      - alert: OutfallStreamNotAccepting
        expr: outfall_stream_accepting == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Stream {{ $labels.stream }} on {{ $labels.instance }} takes no events: it is full, or its disk fails."

      - alert: OutfallSourceFailing
        expr: max without (state) (outfall_source_state{state=~"retrying|blocked"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Source {{ $labels.source }} on {{ $labels.instance }} keeps failing."

      - alert: OutfallSinkBlocked
        expr: max without (state) (outfall_sink_state{state="blocked"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} on {{ $labels.instance }} is blocked until someone fixes the cause."

      - alert: OutfallSinkBehind
        expr: outfall_sink_lag_seconds > 3600 or outfall_task_lag_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ if $labels.sink }}Sink {{ $labels.sink }}{{ else }}Task {{ $labels.task }}{{ end }}
            on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind.

      # What a rewind skips was asked for, and an event with no number is no loss
      # to a sink of metrics. A source's counts begin with the process, so
      # increase() alone would miss drops before the first scrape.
      - alert: OutfallEventsDropped
        expr: |
          increase(outfall_sink_dropped_events_total{reason!~"skipped|no_value"}[15m]) > 0
          or increase(outfall_task_dropped_events_total[15m]) > 0
          or increase(outfall_source_dropped_events_total[15m]) > 0
          or (outfall_source_dropped_events_total > 0 unless outfall_source_dropped_events_total offset 15m)
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ if $labels.sink }}Sink {{ $labels.sink }}{{ else if $labels.task }}Task {{ $labels.task }}{{ else }}Source {{ $labels.source }}{{ end }}
            on {{ $labels.instance }} has dropped events: {{ $labels.reason }}.

      - alert: OutfallDeadLetters
        expr: outfall_sink_dead_letters > 0 or outfall_task_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ if $labels.sink }}Sink {{ $labels.sink }}{{ else }}Task {{ $labels.task }}{{ end }}
            on {{ $labels.instance }} holds {{ $value }} dead letters.

      - alert: OutfallReloadFailed
        expr: outfall_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its file, and might not start again with it."

      - alert: OutfallClockWrong
        expr: outfall_clock_state{state="wrong"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is plainly wrong."

      - alert: OutfallRevisionNotRunning
        expr: outfall_revision_held_parts > 0 or outfall_fleet_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not run all that was deployed to it."
