// Package objectstore is the object_store sink. It ships the files of a parquet
// sink to a bucket and frees them, or writes a stream there as Parquet or JSON
// Lines objects.
//
// An object's key follows from the pinned range that its events came from, so a
// send that is repeated finds its own object, and each event is in the bucket
// once. A local file is removed only when the bucket has it.
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/columnar"
	"github.com/outfall/outfall/policy"
)

// SinkKind declares the object_store sink.
var SinkKind = connectors.SinkKind{
	Name:        "object_store",
	Summary:     "Stores events in an S3 bucket as Parquet or JSON Lines, or ships a parquet sink's files there, exactly once.",
	EndpointKey: "endpoint",
	NewConfig:   func() connectors.SinkConfig { return new(Config) },
}

const (
	formatParquet, formatLines = "parquet", "json_lines"
	parquetType                = "application/vnd.apache.parquet"

	objectBytes = 128 * policy.MiB
	objectAge   = policy.BufferAge(5 * time.Minute)
	// filesPerSend keeps a sink that follows this one from waiting for a whole backlog.
	filesPerSend = 64
)

// Config holds the keys of the object_store sink.
type Config struct {
	policy.Sending
	Bucket string         `key:"bucket" required:"true" doc:"The bucket's name. It is never created."`
	Prefix codec.Template `key:"prefix" doc:"The folder in the bucket. It may hold {node}, {stream} and {label.NAME}."`
	bucket.Access
	From   string `key:"from" doc:"The id of a parquet sink, whose files are shipped and then removed. Without it the sink reads a stream."`
	Format string `key:"format" enum:"parquet,json_lines" doc:"What a stream's events are written as. Unless compression is given, parquet uses zstd and json_lines none."`
	columnar.Keys
	Encoder *codec.EncoderConfig `key:"encoder" doc:"For json_lines: how each event is written."`

	// With from, these say that a key was given, even if at the default for a stream.
	sizeGiven, ageGiven bool
}

// SetDefaults fills in the defaults of a sink that reads a stream.
func (c *Config) SetDefaults() {
	c.Sending.SetDefaults()
	c.BatchSize, c.MaxBufferAge = policy.BatchSize{Bytes: objectBytes}, objectAge
	c.Format, c.Compression = formatParquet, ""
}

// Settings lets files go at once by default, since the parquet sink has done the waiting.
func (c *Config) Settings() *policy.Sending {
	s := c.Sending
	if c.From != "" && !c.sizeGiven && s.BatchSize.Bytes == objectBytes {
		s.BatchSize = policy.BatchSize{Events: filesPerSend}
	}
	if c.From != "" && !c.ageGiven && s.MaxBufferAge == objectAge {
		s.MaxBufferAge = policy.SendAtOnce
	}
	return &s
}

// Validate refuses keys that the chosen form would ignore.
func (c *Config) Validate(r conf.Report) {
	if c.Bucket != "" && !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`).MatchString(c.Bucket) {
		r.Error("bucket", "this is not a bucket's name", "give the name alone, without s3://, and any folder as prefix")
	}
	c.validatePrefix(r)
	var plain columnar.Keys
	plain.SetDefaults()
	refuse := func(key string, given bool, message, hint string) {
		if given {
			r.Error(key, key+message, hint)
		}
	}
	message, hint := " does not apply to json_lines", "remove it, or set format to parquet"
	switch {
	case c.From != "":
		c.sizeGiven, c.ageGiven = conf.Given(r, "batch_size"), conf.Given(r, "max_buffer_age")
		message, hint = " does not apply to files that are only shipped", "remove it; the parquet sink decides what its files are like"
		refuse("format", c.Format != formatParquet, message, hint)
		refuse("compression", c.Compression != "", message, hint)
		refuse("encoder", c.Encoder != nil, message, hint)
	case c.Format == formatParquet:
		refuse("encoder", c.Encoder != nil, " does not apply to parquet", "remove it, or set format to json_lines")
		return
	default:
		refuse("compression", c.Compression == "snappy", " snappy"+message, "use zstd, gzip or none")
		if c.Encoder != nil {
			c.Encoder.ValidateOnly(r, formatLines)
		}
	}
	refuse("partition_by", len(c.PartitionBy) > 0, message, hint)
	refuse("schema", len(c.Schema) > 0, message, hint)
	refuse("max_columns", c.MaxColumns != plain.MaxColumns, message, hint)
}

func (c *Config) validatePrefix(r conf.Report) {
	text := "/" + strings.Trim(c.Prefix.String(), "/") + "/"
	_, err := c.Prefix.PathEscape()
	switch {
	case err != nil:
		r.Error("prefix", err.Error(), "shorten it")
	case c.Prefix.PerEvent():
		r.Error("prefix", "a prefix cannot depend on the event", "remove the placeholder; objects are filed by date, and by partition_by")
	case text != "//" && regexp.MustCompile(`/\.{0,2}/|[?#\\\pC]`).MatchString(text):
		r.Error("prefix", `the prefix has a name that is empty, . or .., or holds ? # \ or a control character`, "write it like plant/telemetry")
	}
}

// serial holds for a sink that infers a schema, since each range starts from that
// of the last. Any other is serial only to keep a position, if it can.
func (c *Config) serial() bool {
	return c.From == "" && c.Format == formatParquet || c.MaxInFlight <= 1
}

// Traits says what the sink takes and leaves.
func (c *Config) Traits() connectors.SinkTraits {
	traits := connectors.SinkTraits{
		Serial: c.serial(), Pinned: true, ExactlyOnce: true,
		Ordered: "a batch that may be partly stored must be finished before the next",
	}
	switch {
	case c.From != "":
		traits.From, traits.Takes, traits.Leaves = c.From, connectors.ParquetFiles, connectors.ParquetObjects
		traits.Claims = fmt.Sprintf("the files of the sink %q", c.From)
	case c.Format == formatParquet:
		traits.Leaves = connectors.ParquetObjects
	}
	return traits
}

// Check asks for the bucket, and stores nothing.
func (c *Config) Check(ctx context.Context, env connectors.Env) connectors.Finding {
	store := bucket.New(&c.Access, env, c.Timeout.Std())
	defer store.Close()
	err := store.Reach(ctx, c.Bucket)
	switch refusal, refused := errors.AsType[*bucket.Refusal](err); {
	case err == nil:
		return connectors.Pass("the bucket " + c.Bucket + " is there, and the credentials are accepted")
	case refused && refusal.Code == "AccessDenied":
		return connectors.Doubt("the credentials may not list the bucket, so only an object would prove them: " + err.Error())
	default:
		return bucket.Diagnose(err)
	}
}
