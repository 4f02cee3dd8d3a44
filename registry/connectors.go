package registry

import (
	"fmt"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

const (
	sources   = "sources"
	sinks     = "sinks"
	streams   = "streams"
	tasks     = "tasks"
	pipelines = "pipelines"
)

// dropSourceDelivery takes delivery out of every source, with a warning.
func (l *loader) dropSourceDelivery() {
	l.removeKey(sources, func(path string) {
		l.doc.Warn(conf.CodeIgnoredKey, path, "delivery has no effect on a source", "remove it, or move it to the config of a sink")
	}, "delivery")
}

// removeKey takes a key out of each item of a section and out of its config,
// and reports each place where it was.
func (l *loader) removeKey(section string, report func(path string), key string) {
	given := l.doc.Root.Get(section)
	if !given.Given() {
		return
	}
	kept := &conf.Node{Form: conf.Sequence, Position: given.Position}
	for i, node := range given.List() {
		for _, path := range []string{item(section, i, key), item(section, i, "config."+key)} {
			if l.doc.At(path) != nil {
				report(path)
			}
		}
		if config := node.Get("config"); config.Get(key) != nil {
			node = node.With("config", config.With(key, nil))
		}
		kept.Items = append(kept.Items, node.With(key, nil))
	}
	l.doc.Root = l.doc.Root.With(section, kept)
}

func (l *loader) loadConnectors() {
	for i := range l.Sources {
		l.loadSource(i)
	}
	for i := range l.Sinks {
		l.loadSink(i)
	}
	l.confine()
}

func (l *loader) loadSource(i int) {
	s, config := &l.Sources[i], item(sources, i, "config")
	if l.isHeld(sources, i) {
		s.Config = new(heldSource)
		return
	}
	kind, known := l.sourceKind(s.Kind)
	if !known {
		l.unknownKind(SourceRole, item(sources, i, "kind"), s.Kind)
		return
	}
	s.Config = kind.NewConfig()
	l.doc.Decode(config, s.Config, l.mode(s.Enabled))
}

func (l *loader) loadSink(i int) {
	s, config := &l.Sinks[i], item(sinks, i, "config")
	if l.isHeld(sinks, i) {
		held := &heldSink{from: l.doc.At(config + ".from").TextOrEmpty()}
		held.SetDefaults()
		s.Config = held
		return
	}
	l.checkMaxLag(i)
	kind, known := l.sinkKind(s.Kind)
	if !known || !l.doc.Decoded(item(sinks, i, "kind")) {
		l.unknownKind(SinkRole, item(sinks, i, "kind"), s.Kind)
		return
	}
	s.Config = kind.NewConfig()
	l.doc.Decode(config, s.Config, l.mode(s.Enabled))

	settings := s.Config.Settings()
	if size := &settings.BatchSize; kind.BareBatchSizeIsBytes && size.Events > 0 {
		*size = policy.BatchSize{Bytes: policy.Size(size.Events)}
	}
	if retry := settings.Retry; retry.MaxBackoff < retry.InitialBackoff && l.doc.Decoded(config+".retry") {
		l.doc.Error(CodeConflict, config+".retry.max_backoff", "max_backoff is below initial_backoff",
			"raise max_backoff, or lower initial_backoff")
	}
	if l.doc.Decoded(config) {
		l.fitTraits(s, config)
		l.fitUplink(s, config)
	}
}

// fitTraits refuses settings that the destination cannot honour, and changes
// such defaults.
func (l *loader) fitTraits(s *Sink, config string) {
	settings, traits := s.Config.Settings(), s.Config.Traits()
	if path := config + ".delivery.mode"; traits.Unconfirmed != "" && settings.Delivery.Mode == policy.AtLeastOnce {
		if l.doc.At(path).Given() {
			l.doc.Error(CodeDeliveryMode, path, "at_least_once cannot hold: "+traits.Unconfirmed, "use best_effort, or a destination that confirms")
		}
		settings.Delivery.Mode = policy.BestEffort
	}
	if path := config + ".max_in_flight"; traits.Serial && settings.MaxInFlight > 1 {
		if l.doc.At(path).Given() {
			l.doc.Error(CodeConflict, path, fmt.Sprintf("a sink of kind %s takes one send at a time", s.Kind), "remove max_in_flight")
		}
		settings.MaxInFlight = 1
	}
	if why := traits.NeedsOrder(); why != "" && settings.CatchUp == policy.LiveFirst {
		l.doc.Error(CodeConflict, config+".catch_up", "live_first sends events out of order, and "+why, "remove catch_up")
	}
}

func (l *loader) checkMaxLag(i int) {
	s, path := l.Sinks[i], item(sinks, i, "max_lag")
	switch {
	case s.MaxLag == nil || !l.doc.Decoded(path):
	case !s.Required:
		l.doc.Error(CodeConflict, path, "max_lag is given with required: false", "remove one; a sink that is not required holds nothing back")
	case s.MaxLag.Bytes > 0 && s.MaxLag.Age > 0:
		l.doc.Error(CodeConflict, path, "max_lag has both bytes and age", "keep one of them")
	case s.MaxLag.Bytes == 0 && s.MaxLag.Age == 0:
		l.doc.Error(conf.CodeMissingKey, path, "max_lag needs bytes or age", "write { bytes: 512MiB } or { age: 72h }")
	}
}

func (l *loader) checkSections() {
	if l.managed() {
		return
	}
	if len(l.Sources) == 0 && l.doc.Decoded(sources) {
		l.doc.Error(conf.CodeMissingKey, sources, "the node has no source", "list one under sources, or use run --stdin; outfall init writes a file to start from. A node that is defined through the API says so with admin.allow: {}")
	}
	if len(l.Sinks) == 0 && !l.Overrides.changeSink() && l.doc.Decoded(sinks) {
		l.doc.Error(conf.CodeMissingKey, sinks, "the node has no sink", "list one under sinks; outfall kinds shows what there is")
	}
}
