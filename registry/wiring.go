package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// DefaultStream is the stream of a connector that names none.
const DefaultStream = "default"

// maxListed bounds the names in a hint.
const maxListed = 20

func (c *Connector) streamID() string {
	if c.AutoCreateStream {
		return cmp.Or(c.Stream, c.ID)
	}
	return cmp.Or(c.Stream, DefaultStream)
}

// end is one place where the file has something read or write a stream.
type end struct {
	who    fmt.Stringer
	stream string
	path   string
	// A source that --stdin replaces neither reads nor writes. creates is set for
	// every source, a task's output, and a sink with auto_create_stream.
	reads, writes, creates bool
	// loose is set if its counterpart may be missing for now.
	loose bool
}

// ends gives each connector its stream, and lists every end. If sound is false
// a name is missing, so any complaint about the others may be false.
func (l *loader) ends(running []Task) (all []end, sound bool) {
	sound = (len(l.Sources) > 0 && len(l.Sinks) > 0 || l.managed()) && l.doc.Decoded(tasks) && l.doc.Decoded(pipelines)
	for i, c := range l.connectors(SourceRole, SinkRole) {
		if l.takesReceipts(c) {
			continue
		}
		c.Stream = c.streamID()
		sound = sound && l.doc.Decoded(c.path("stream")) && l.doc.Decoded(c.path("auto_create_stream"))
		all = append(all, end{
			who: c, stream: c.Stream, path: c.path("stream"),
			reads: c.role == SinkRole, writes: c.role == SourceRole && i >= l.replaced, creates: c.role == SourceRole || c.AutoCreateStream,
		})
	}
	for i := range running {
		t := &running[i]
		all = append(all, end{who: t, stream: t.Stream, path: conf.Join(t.path, "stream"), reads: true})
		l.checkID(conf.Join(t.path, "stream"), t.Stream)
		for _, stream := range t.Plan.Outputs {
			path := l.outputPath(t, stream)
			all = append(all, end{who: t, stream: stream, path: path, writes: true, creates: true})
			l.checkID(path, stream)
		}
	}
	for i := range all {
		e := &all[i]
		e.loose = l.held != nil || l.managed() && !l.wholeFile && l.partAt(e.path) == nil
		e.creates = e.creates || e.loose
	}
	return all, sound && !slices.ContainsFunc(all, func(e end) bool { return !validID.MatchString(e.stream) })
}

// wire gives each connector its stream, checks that events have a way from
// sources to sinks, and lists the streams that exist.
func (l *loader) wire(running []Task) []Stream {
	existing, receipts := slices.Clone(l.Streams), l.wireReceipts()
	ends, complete := l.ends(running)
	for i := range l.Streams {
		complete = complete && l.doc.Decoded(item(streams, i, "id"))
	}
	// known gives each stream's index, and folded the first spelling of its name.
	known, folded := map[string]int{}, map[string]string{}
	note := func(i int) {
		id := existing[i].ID
		known[id], folded[strings.ToLower(id)] = i, cmp.Or(folded[strings.ToLower(id)], id)
	}
	for i := range existing {
		note(i)
	}
	for _, e := range ends {
		if _, exists := known[e.stream]; exists || !e.creates {
			continue
		}
		if twin := folded[strings.ToLower(e.stream)]; twin != "" {
			l.doc.Error(CodeDuplicateID, e.path, fmt.Sprintf("the streams %q and %q differ only in case", twin, e.stream), "use one spelling")
			complete = false
		}
		created := Stream{ID: e.stream}
		created.SetDefaults()
		existing = append(existing, created)
		note(len(existing) - 1)
	}
	if complete {
		l.checkRoutes(ends, existing, known)
		l.checkCycles(running)
	}
	l.checkPromises(running, func(id string) (s Stream, exists bool) {
		if i, exists := known[id]; exists {
			return existing[i], true
		}
		return s, false
	})
	return append(existing, receipts...)
}

func findStream(among []Stream, id string) (Stream, bool) {
	return find(among, func(s Stream) bool { return s.ID == id })
}

func (l *loader) checkRoutes(ends []end, existing []Stream, known map[string]int) {
	var all, read []string
	isRead := map[string]bool{}
	for _, s := range existing {
		all = append(all, s.ID)
	}
	for _, e := range ends {
		if !e.reads {
			continue
		}
		read, isRead[e.stream] = append(read, e.stream), true
		if _, exists := known[e.stream]; !exists {
			hint := "set its stream to one of " + strings.Join(all[:min(len(all), maxListed)], ", ")
			if len(all) == 0 {
				hint = "add a source that publishes to it"
			}
			l.doc.Error(CodeUnknownStream, e.path, fmt.Sprintf("%s reads the stream %q, which does not exist%s", e.who, e.stream, conf.DidYouMean(e.stream, all)), hint)
		}
	}
	for _, e := range ends {
		if !e.writes || isRead[e.stream] {
			continue
		}
		message := fmt.Sprintf("%s publishes to the stream %q, which no sink reads", e.who, e.stream)
		if declared := known[e.stream] < len(l.Streams); declared || e.loose {
			l.doc.Warn(CodeUnreadStream, e.path, message, "add a sink; until then events stay only for wal.retain, and while there is room")
			continue
		}
		others := slices.DeleteFunc(slices.Concat(read, all), func(id string) bool { return id == e.stream })
		l.doc.Error(CodeUnreadStream, e.path, message+conf.DidYouMean(e.stream, others),
			"give a sink that stream, or declare it under streams to keep its events for later")
	}
}

// checkPromises checks each connector against the settings of its stream.
func (l *loader) checkPromises(running []Task, streamOf func(id string) (Stream, bool)) {
	for i := range running {
		t := &running[i]
		if stream, exists := streamOf(t.Stream); exists && policy.AtLeastOnce.AllowedOn(stream.Stream) != nil {
			l.doc.Error(CodeDeliveryMode, conf.Join(t.path, "stream"), fmt.Sprintf("%s reads %q, which may overwrite events before it has them", t, t.Stream),
				"turn the stream's log on, or set its buffer.mode to block")
		}
	}
	for i, s := range l.Sinks {
		stream, exists := streamOf(s.Stream)
		mode := item(sinks, i, "config.delivery.mode")
		if !exists || s.Config == nil || !l.doc.Decoded(mode) || l.isHeld(sinks, i) {
			continue
		}
		if err := s.Config.Settings().Delivery.Mode.AllowedOn(stream.Stream); err != nil {
			l.doc.Error(CodeDeliveryMode, mode, fmt.Sprintf("the sink %q reads %q, and %v", s.ID, s.Stream, err),
				"turn the stream's log on, set its buffer.mode to block, or set the sink's delivery.mode to best_effort")
		}
	}
	for i, s := range l.Sources {
		stream, _ := streamOf(s.Stream)
		blocks := stream.WAL.Enabled && stream.WAL.OnFull == policy.FullBlock || stream.Mode() != policy.BufferDrop
		if blocks && l.runs(placed{&s.Connector, SourceRole, i}) && s.Config.Traits().CannotPushBack {
			l.doc.Warn(conf.CodeRisky, item(sources, i, "stream"),
				fmt.Sprintf("the source %q cannot push back, so it loses new events while the stream %q is full", s.ID, s.Stream),
				"size the stream for the longest outage; wal.on_full: drop_oldest with buffer.mode: drop loses the oldest instead")
		}
	}
}

// runs reports whether a connector is enabled and its config can be asked.
func (l *loader) runs(c placed) bool { return c.Enabled && l.known(c) }

func (l *loader) known(c placed) bool { return l.config(c) != nil && l.doc.Decoded(c.path("config")) }

// config gives a connector's for conf to reflect on, or nil if its kind is unknown.
func (l *loader) config(c placed) any {
	if c.role == SourceRole {
		return l.Sources[c.index].Config
	}
	return l.Sinks[c.index].Config
}
