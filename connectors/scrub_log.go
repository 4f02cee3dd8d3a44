package connectors

import (
	"context"
	"log/slog"

	"github.com/outfall/outfall/connectors/conf"
)

// ScrubLog is Scrub for what a connector logs. Messages are constants, so only
// their attributes are masked.
func ScrubLog[C any](log *slog.Logger, config C) *slog.Logger {
	return slog.New(scrubbing{log.Handler(), func(text string) string { return conf.Scrub(text, config) }})
}

type scrubbing struct {
	slog.Handler
	scrub func(string) string
}

func (s scrubbing) Handle(ctx context.Context, record slog.Record) error {
	masked := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	for a := range record.Attrs {
		masked.AddAttrs(s.mask(a))
	}
	return s.Handler.Handle(ctx, masked)
}

func (s scrubbing) WithAttrs(attrs []slog.Attr) slog.Handler {
	masked := make([]slog.Attr, len(attrs))
	for i, a := range attrs {
		masked[i] = s.mask(a)
	}
	return scrubbing{s.Handler.WithAttrs(masked), s.scrub}
}

func (s scrubbing) WithGroup(name string) slog.Handler {
	return scrubbing{s.Handler.WithGroup(name), s.scrub}
}

// mask leaves a value its type unless it holds a secret.
func (s scrubbing) mask(a slog.Attr) slog.Attr {
	value := a.Value.Resolve()
	if kind := value.Kind(); kind == slog.KindString || kind == slog.KindAny || kind == slog.KindGroup {
		text := value.String()
		if masked := s.scrub(text); masked != text {
			return slog.String(a.Key, masked)
		}
	}
	return a
}
