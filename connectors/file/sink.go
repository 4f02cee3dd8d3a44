package file

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/localdisk"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the file sink.
var SinkKind = connectors.SinkKind{
	Name:        "file",
	Summary:     "Appends events to files, one a line, exactly once.",
	EndpointKey: "path",
	NewConfig:   func() connectors.SinkConfig { return new(SinkConfig) },
}

// SinkConfig holds the keys of the file sink.
type SinkConfig struct {
	policy.Sending
	Path     conf.Path           `key:"path" required:"true" template:"true" doc:"The file to append to. It is a template, so it may hold {date}, {topic} and the like. Folders are created."`
	Rotation *SinkRotation       `key:"rotation" doc:"When a file is renamed and a new one begun. The default is never."`
	Encoder  codec.EncoderConfig `key:"encoder" doc:"How each event is written."`
}

// SetDefaults fills in the defaults.
func (c *SinkConfig) SetDefaults() {
	c.Sending.SetDefaults()
	// Each send is an fsync, which wears flash.
	c.MaxBufferAge = policy.BufferAge(200 * time.Millisecond)
}

// Validate checks the path's template, and that the encoder makes lines.
func (c *SinkConfig) Validate(r conf.Report) {
	c.Encoder.ValidateLines(r)
	template, _, err := c.template()
	path, _ := template.Literal()
	switch {
	case err != nil:
		r.Error("path", err.Error(), "write a path like out/{date}/events.jsonl")
	case strings.HasSuffix(string(c.Path), "/") || fileType(path).IsDir():
		r.Error("path", "the path names a folder, not a file", "add a file's name, such as events.jsonl")
	case c.Rotation != nil && isStream(path):
		r.Error("rotation", "the path is a device or a pipe, which cannot be rotated", "remove rotation")
	}
}

func (c *SinkConfig) template() (t codec.Template, escape codec.Escape, err error) {
	if err = t.UnmarshalText([]byte(c.Path)); err == nil {
		escape, err = t.PathEscape()
	}
	return t, escape, err
}

// streamPath gives the path, if it names something other than a regular file.
func (c *SinkConfig) streamPath() (path string, ok bool) {
	template, _, err := c.template()
	path, _ = template.Literal()
	return path, err == nil && isStream(path)
}

// Traits promises exactly once for regular files, which can be read back.
func (c *SinkConfig) Traits() connectors.SinkTraits {
	_, stream := c.streamPath()
	traits := connectors.SinkTraits{Local: true, Serial: true, ExactlyOnce: !stream}
	if !stream {
		traits.Ordered = "after a crash it finds its place in a file by the order of the lines"
	}
	// Sinks of different streams may well share a template that tells them apart.
	if !stream && !strings.Contains(string(c.Path), "{stream}") {
		traits.Claims = "the file " + string(c.Path)
	}
	return traits
}

// NewSink makes the sink.
func (c *SinkConfig) NewSink(env connectors.Env) (connectors.Sink, error) {
	if path, ok := c.streamPath(); ok {
		return newStreamSink(path, c.Encoder.New(env), env), nil
	}
	return c.newSink(env, osDisk{}, time.Now)
}

func (c *SinkConfig) newSink(env connectors.Env, disk sinkDisk, now func() time.Time) (*sink, error) {
	template, escape, err := c.template()
	if err != nil {
		return nil, err
	}
	s := &sink{
		path:    template.Bind(codec.Scope{Node: env.Node, Stream: env.Stream, Labels: env.Labels}, escape),
		encoder: c.Encoder.New(env), disk: disk, diskRoom: env.DiskRoom, now: now, log: env.Log,
	}
	if c.Rotation != nil {
		s.rotation = *c.Rotation
	}
	return s, nil
}

// sink keeps nothing between sends, not even an open file. All that it knows
// is in its position, so a retry, a restart and a power cut are one case, and
// a file that was moved or deleted is noticed by the next send.
type sink struct {
	path     *codec.Renderer
	encoder  codec.Encoder
	rotation SinkRotation
	disk     sinkDisk
	diskRoom func(folder string) int64
	now      func() time.Time
	log      *slog.Logger
}

// Send returns nil once each event's line is in its file, once, and synced.
func (s *sink) Send(ctx context.Context, d *connectors.Delivery) error {
	a := &sinkAttempt{sink: s, delivery: d, position: loadSinkPosition(d.Position.Load(), d.First()), began: s.now()}
	return classifySinkError(a.run(ctx))
}

func (*sink) Close() error { return nil }

func classifySinkError(err error) error {
	if errors.Is(err, errNotRegular) {
		return policy.Fail(policy.Blocked, err)
	}
	return localdisk.Classify(err)
}
