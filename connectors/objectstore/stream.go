package objectstore

import (
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/columnar"
	"github.com/outfall/outfall/connectors/internal/receipt"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// markOf names content by its range, since an upload begins before its bytes are known.
func markOf(d *connectors.Delivery) string {
	return fmt.Sprintf("range:%x", sha256.Sum256([]byte(d.Token)))
}

// sendTables writes the range as Parquet objects, straight from the log.
func (a *attempt) sendTables(keys columnar.Keys) error {
	out := &uploads{attempt: a, keys: keys}
	defer out.close()
	return keys.Encode(a.ctx, a.Delivery, a.kept, out)
}

// uploads is the columnar.Output of one attempt.
type uploads struct {
	*attempt
	keys    columnar.Keys
	object  bucket.Object
	current *bucket.Upload
}

func (u *uploads) Create(name string) (_ io.Writer, err error) {
	u.close()
	if u.object, err = u.locate(name, markOf(u.Delivery)); err != nil {
		return nil, err
	}
	u.current, err = u.store.Upload(u.ctx, u.object, markOf(u.Delivery), parquetType)
	return u.current, err
}

func (u *uploads) Finish(file receipt.File) error {
	if err := u.finish(u.current, &u.keys); err != nil {
		return err
	}
	file.URL = u.object.String()
	// The receipt would not be true of that object, nor need it hold the same events.
	if found := u.current.Found(); found != nil && found.Bytes != file.Size {
		return policy.Fail(policy.Blocked, fmt.Errorf(
			"%s is of this batch but has other bytes, as after an upgrade; delete every object named %s*, and the batch is written again",
			file.URL, columnar.Stem(u.Token)))
	}
	u.Receipt(file.JSON())
	return nil
}

func (u *uploads) close() {
	if u.current != nil {
		u.current.Close()
	}
}

// sendLines writes the range as one object of JSON Lines.
func (a *attempt) sendLines() error {
	name, stored, err := a.findLines()
	if stored || err != nil {
		return err
	}
	contentType, extension := a.encoder.ContentType(), extensionOf(a.config.Compression)
	if extension != "" {
		contentType = "application/" + a.config.Compression
	}
	upload, err := a.store.Upload(a.ctx, a.place.object(name+extension), markOf(a.Delivery), contentType)
	if err != nil {
		return err
	}
	defer upload.Close()
	if upload.Found() == nil {
		if err := a.writeLines(upload); err != nil {
			return err
		}
	}
	return a.finish(upload, nil)
}

// findLines gives the name of the range's JSON Lines, and reports whether an
// earlier attempt stored them elsewhere or with another compression.
func (a *attempt) findLines() (name string, stored bool, err error) {
	if name, err = a.nameOfLines(); err != nil {
		return "", false, err
	}
	for _, p := range append(a.earlier(), a.place) {
		for _, extension := range [...]string{"", ".gz", ".zst"} {
			if p == a.place && a.config.Format == formatLines && extension == extensionOf(a.config.Compression) {
				continue // the upload looks there
			}
			if stored, err = a.has(p.object(name+extension), markOf(a.Delivery)); stored || err != nil {
				return name, stored, err
			}
		}
	}
	return name, false, nil
}

func extensionOf(compression string) string {
	return map[string]string{"gzip": ".gz", "zstd": ".zst"}[compression]
}

// nameOfLines files the object by its first event's date. The folder is not called
// date=, which readers would take for the date of every line.
func (a *attempt) nameOfLines() (string, error) {
	var first time.Time
	err := a.Each(func(s event.Slice) error {
		for e := range s.Events() {
			first = time.Unix(0, e.Time)
			return io.EOF
		}
		return nil
	})
	if first.IsZero() {
		return "", err
	}
	return first.UTC().Format(time.DateOnly) + "/" + columnar.Stem(a.Token) + "0.jsonl", nil
}

func (a *attempt) writeLines(to io.Writer) (err error) {
	var compressor io.WriteCloser
	switch a.config.Compression {
	case "gzip":
		compressor = gzip.NewWriter(to)
	case "zstd":
		compressor, err = zstd.NewWriter(to, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	}
	if err != nil {
		return err
	}
	if compressor != nil {
		to = compressor
	}
	err = codec.EachChunk(a.encoder, a.Delivery, 0, func(chunk []byte, _ int) error {
		if _, err := to.Write(chunk); err != nil {
			return err
		}
		a.Progress()
		return a.ctx.Err()
	})
	if err != nil || compressor == nil {
		return err
	}
	return compressor.Close()
}
