package metrics

import (
	"cmp"
	"math"
	"runtime"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/streams"
)

var never = math.Inf(1)

// All is every metric of Outfall's own.
var All = []Metric{
	node("build_info", Gauge, "Always 1; the labels describe the build.",
		func(n *status.Node, s sampler) { s.with(n.Version, runtime.Version()).value(1) }, "version", "goversion"),
	node("config_info", Gauge, "Always 1; the labels give the node's id and the hash of the definition that it runs.",
		func(n *status.Node, s sampler) { s.with(n.ID, n.ConfigHash).value(1) }, "node", "hash"),
	node("reloads_total", Counter, "Reloads, by result: success or failure.", func(n *status.Node, s sampler) {
		s.with("success").value(float64(n.Reloads.Succeeded))
		s.with("failure").value(float64(n.Reloads.Failed))
	}, "result"),
	node("last_reload_successful", Gauge, "0 if the last reload failed, so the node does not run what its file says.",
		func(n *status.Node, s sampler) { s.flag(n.Reloads.Error == nil) }),
	node("revision_held_parts", Gauge, "Definitions of the deployed revision that no longer validate, and so do not run.", func(n *status.Node, s sampler) {
		s.value(float64(len(cmp.Or(n.Revision, new(status.Revision)).Held)))
	}),
	node("cursors_lost", Gauge, "1 if the cursor file was lost or damaged at the start, so sinks replayed their streams.",
		func(n *status.Node, s sampler) { s.flag(n.RepeatsPossible != "") }),
	node("disk_free_bytes", Gauge, "Free space on the data directory's disk.",
		func(n *status.Node, s sampler) { s.value(float64(n.DiskFreeBytes)) }),
	node("disk_min_free_bytes", Gauge, "The free space at which sources stop.",
		func(n *status.Node, s sampler) { s.value(float64(n.MinFreeBytes)) }),
	node("disk_written_bytes_total", Counter, "Bytes that this process has made its disks write: its pages as the kernel counts them, and an allowance for the journal.",
		func(n *status.Node, s sampler) { s.value(float64(n.Flash.WrittenBytes)) }),
	node("budget_used_bytes", Gauge, "Input that sources hold in memory while it waits for the log.",
		func(n *status.Node, s sampler) { s.value(float64(n.BudgetUsedBytes)) }),
	node("clock_state", Gauge, "1 for the state of the wall clock: synchronised, unsynchronised or wrong.", func(n *status.Node, s sampler) {
		for _, state := range streams.ClockStates {
			s.with(string(state)).flag(state == n.Clock.State)
		}
	}, "state"),
	node("clock_step_seconds", Gauge, "How far the wall clock has been set in this boot, in all.",
		func(n *status.Node, s sampler) { s.value(n.Clock.StepSeconds) }),
	budget("budget_bytes", "The node's bytes_per_day.", func(b *status.Budget) float64 { return float64(b.BytesPerDay) }),
	budget("reserve_bytes", "The part of it that only the top priority may spend.", func(b *status.Budget) float64 { return float64(b.ReserveBytes) }),
	budget("spent_bytes", "What has been spent of today's budget, over all restarts.", func(b *status.Budget) float64 { return float64(b.SpentBytes) }),
	budget("renews_seconds", "The time until the next day's budget.", func(b *status.Budget) float64 { return b.RenewsSeconds }),
	fleet("connected", "1 while the node reaches its fleet.", func(f *status.Fleet, s sampler) { s.flag(f.Connected) }),
	fleet("failed", "1 if the node refused the fleet's last revision, went back from it, or could not.", func(f *status.Fleet, s sampler) { s.flag(f.Reason != "") }),
	fleet("revision", "The fleet's number of the revision that the node runs, or 0.", func(f *status.Fleet, s sampler) { s.value(float64(f.Revision)) }),

	source("events_total", Counter, "Events that the source has stored.",
		func(c *status.Source, s sampler) { s.with(c.Stream).value(float64(c.Events)) }, "stream"),
	source("payload_bytes_total", Counter, "Payload bytes that the source has stored.",
		func(c *status.Source, s sampler) { s.with(c.Stream).value(float64(c.Bytes)) }, "stream"),
	source("dropped_events_total", Counter, "Events that the source could not store, and that no sender will repeat.",
		func(c *status.Source, s sampler) { s.byReason(connectors.DropReasons, c.Dropped) }, "reason"),
	source("refused_requests_total", Counter, "Requests that the source answered with an error.", func(c *status.Source, s sampler) {
		if c.Address != "" {
			s.byReason(connectors.RefusalReasons, c.Refused)
		}
	}, "reason"),
	source("state", Gauge, "1 for the state that the source is in.",
		func(c *status.Source, s sampler) { s.states(status.SourceStates, c.State) }, "state"),

	stream("disk_bytes", Gauge, "The size of the log, delivered history included.",
		func(c *status.Stream, s sampler) { s.value(float64(c.DiskBytes)) }),
	stream("held_bytes", Gauge, "The part of the log that a required sink still needs.",
		func(c *status.Stream, s sampler) { s.value(float64(c.HeldBytes)) }),
	stream("max_bytes", Gauge, "The stream's wal.max_bytes.",
		func(c *status.Stream, s sampler) { s.value(float64(c.MaxBytes)) }),
	stream("seconds_until_full", Gauge,
		"The time until held events reach wal.max_bytes or bring the disk down to node.min_free, as they grow now. +Inf if they will not, and 0 once they have.",
		func(c *status.Stream, s sampler) { s.value(*cmp.Or(c.FullSeconds, &never)) }),
	stream("held_by", Gauge, "1 for the required sink with the oldest backlog.", func(c *status.Stream, s sampler) {
		if c.HeldBy != "" {
			s.with(c.HeldBy).value(1)
		}
	}, "sink"),
	stream("accepting", Gauge, "0 while the log is full or cannot be written.",
		func(c *status.Stream, s sampler) { s.flag(c.Trouble == "") }),
	stream("ring_bytes", Gauge, "The memory that the ring takes.",
		func(c *status.Stream, s sampler) { s.value(float64(c.RingBytes)) }),
	stream("written_bytes_total", Counter, "Bytes appended to the log.",
		func(c *status.Stream, s sampler) { s.value(float64(c.WrittenBytes)) }),
	stream("segment_rolls_total", Counter, "Segments sealed.",
		func(c *status.Stream, s sampler) { s.value(float64(c.Rolls)) }),
	stream("segment_trims_total", Counter, "Segments removed.",
		func(c *status.Stream, s sampler) { s.value(float64(c.Trims)) }),
	stream("fsync_seconds", Histogram, "The time that each group commit's fsync took.",
		func(c *status.Stream, s sampler) { s.histogram(&c.Fsyncs) }),

	task("in_events_total", Counter, "Events that the task has taken from its stream, over all restarts.",
		func(c *status.Task, s sampler) { s.value(float64(c.Delivered)) }),
	task("out_events_total", Counter, "Events that the task has published, once for each stream that got them.",
		func(c *status.Task, s sampler) { s.value(float64(c.Out)) }),
	task("filtered_events_total", Counter, "Events that a step left out on purpose.",
		func(c *status.Task, s sampler) { s.value(float64(c.Filtered)) }),
	task("dead_letter_events_total", Counter, "Events that a step failed on, or that came too late.",
		func(c *status.Task, s sampler) { s.value(float64(c.Failed)) }),
	task("dropped_events_total", Counter, "Events that will never reach the task, over all restarts.",
		func(c *status.Task, s sampler) { s.dropped(c.Dropped) }, "reason"),
	task("lag_events", Gauge, "Events that wait for the task.",
		func(c *status.Task, s sampler) { s.value(float64(c.LagEvents)) }),
	task("lag_seconds", Gauge, "The age of the oldest event that waits, on the running clock.",
		func(c *status.Task, s sampler) { s.value(c.LagSeconds) }),
	task("dead_letters", Gauge, "Dead letters that are neither replayed nor purged.",
		func(c *status.Task, s sampler) { s.value(float64(c.Letters.Pending)) }),
	task("keys", Gauge, "The keys that the task's steps remember.",
		func(c *status.Task, s sampler) { s.value(float64(c.Keys)) }),
	task("key_limit_total", Counter, "New keys that found a step at its max_keys.",
		func(c *status.Task, s sampler) { s.value(float64(c.AtLimit)) }),
	task("state", Gauge, "1 for the state that the task is in.",
		func(c *status.Task, s sampler) { s.states(status.SinkStates, c.State) }, "state"),

	sink("delivered_events_total", Counter, "Events that the destination has taken, over all restarts.",
		func(c *status.Sink, s sampler) { s.value(float64(c.Delivered)) }),
	sink("rewound_events_total", Counter, "Settled events that a rewind made pending again, over all restarts.",
		func(c *status.Sink, s sampler) { s.value(float64(c.Rewound)) }),
	sink("dead_letter_events_total", Counter, "Events that became dead letters, over all restarts.",
		func(c *status.Sink, s sampler) { s.value(float64(c.DeadLetters)) }),
	sink("dropped_events_total", Counter, "Events that will never reach the sink, over all restarts.",
		func(c *status.Sink, s sampler) { s.dropped(c.Dropped) }, "reason"),
	sink("lag_events", Gauge, "Events that wait for the sink.",
		func(c *status.Sink, s sampler) { s.value(float64(c.LagEvents)) }),
	sink("lag_bytes", Gauge, "The log, as stored, from the oldest event that waits.",
		func(c *status.Sink, s sampler) { s.value(float64(c.LagBytes)) }),
	sink("lag_seconds", Gauge, "The age of the oldest event that waits, on the running clock.",
		func(c *status.Sink, s sampler) { s.value(c.LagSeconds) }),
	sink("dead_letters", Gauge, "Dead letters that are neither replayed nor purged.",
		func(c *status.Sink, s sampler) { s.value(float64(c.Letters.Pending)) }),
	sink("dead_letters_lost_total", Counter, "Dead letters that dead_letters.on_full or damage took.",
		func(c *status.Sink, s sampler) { s.value(float64(c.Letters.Lost)) }),
	sink("state", Gauge, "1 for the state that the sink is in.",
		func(c *status.Sink, s sampler) { s.states(status.SinkStates, c.State) }, "state"),
	sink("retries_total", Counter, "Sends that failed.",
		func(c *status.Sink, s sampler) { s.value(float64(c.Retries)) }),
	sink("wire_bytes_total", Counter, "Bytes on the sink's connections, TLS and retries included, by direction: sent or received.", func(c *status.Sink, s sampler) {
		s.with("sent").value(float64(c.SentBytes))
		s.with("received").value(float64(c.ReceivedBytes))
	}, "direction"),
	sink("send_seconds", Histogram, "The time that each successful send took.",
		func(c *status.Sink, s sampler) { s.histogram(&c.Sends) }),
}

func node(name string, t Type, help string, collect func(*status.Node, sampler), labels ...string) Metric {
	return Metric{Name: "outfall_" + name, Help: help, Type: t, Labels: labels, collect: collect}
}

// budget's metrics are there only with node.uplink.bytes_per_day.
func budget(name, help string, read func(*status.Budget) float64) Metric {
	return node("uplink_"+name, Gauge, help, func(n *status.Node, s sampler) {
		if n.Uplink.Budget != nil {
			s.value(read(n.Uplink.Budget))
		}
	})
}

func fleet(name, help string, collect func(*status.Fleet, sampler)) Metric {
	return node("fleet_"+name, Gauge, help, func(n *status.Node, s sampler) {
		if n.Fleet != nil {
			collect(n.Fleet, s)
		}
	})
}

func source(name string, t Type, help string, collect func(*status.Source, sampler), labels ...string) Metric {
	return node("source_"+name, t, help, func(n *status.Node, s sampler) {
		for i := range n.Sources {
			collect(&n.Sources[i], s.with(n.Sources[i].ID))
		}
	}, append([]string{"source"}, labels...)...)
}

func stream(name string, t Type, help string, collect func(*status.Stream, sampler), labels ...string) Metric {
	return node("stream_"+name, t, help, func(n *status.Node, s sampler) {
		for i := range n.Streams {
			collect(&n.Streams[i], s.with(n.Streams[i].ID))
		}
	}, append([]string{"stream"}, labels...)...)
}

func task(name string, t Type, help string, collect func(*status.Task, sampler), labels ...string) Metric {
	return node("task_"+name, t, help, func(n *status.Node, s sampler) {
		for i := range n.Tasks {
			collect(&n.Tasks[i], s.with(n.Tasks[i].ID, n.Tasks[i].Stream))
		}
	}, append([]string{"task", "stream"}, labels...)...)
}

func sink(name string, t Type, help string, collect func(*status.Sink, sampler), labels ...string) Metric {
	return node("sink_"+name, t, help, func(n *status.Node, s sampler) {
		for i := range n.Sinks {
			collect(&n.Sinks[i], s.with(n.Sinks[i].ID, n.Sinks[i].Stream))
		}
	}, append([]string{"sink", "stream"}, labels...)...)
}
