package journald

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

const (
	// The checkpoint is its version and then a cursor. An empty cursor stands
	// for the start of a journal that was empty.
	checkpointKey, checkpointVersion = "cursor", "1 "

	readBytes = 64 << 10
	// gatherTime is how long entries are gathered before they are published.
	// journalctl's pipe is often empty for a moment, which should not cost an fsync.
	gatherTime = 20 * time.Millisecond
	// hurryBytes in one gatherTime would fill the pipe during a wait for a paced fsync.
	hurryBytes = 16 << 10
)

type source struct {
	config *Config
	env    connectors.Env
	out    connectors.Publisher

	// resumed is the cursor of the entry that was stored last before this run.
	resumed string
	entries converter
	// batch, if there is one, is published when it is full or due.
	batch *event.Batch
	due   time.Time
	// spilling is set inside an entry that is too large, and goes out in pieces.
	spilling bool
	// units, if set, chooses among all entries, and unwanted says that it has left out the latest.
	units    patterns
	unwanted bool
}

func (s *source) Run(ctx context.Context, out connectors.Publisher) error {
	s.out = out
	err := s.resume(ctx)
	if err == nil {
		err = s.follow(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// resume finds the cursor to go on from. One for latest is stored at once, so
// that a restart before the first entry does not move it.
func (s *source) resume(ctx context.Context) (err error) {
	stored, found := s.out.Checkpoints()[checkpointKey]
	if found {
		if s.resumed, found = strings.CutPrefix(string(stored), checkpointVersion); !found {
			return policy.Fail(policy.Blocked, errors.New("the stored cursor was written by a newer version of Outfall"))
		}
		return nil
	}
	if s.config.StartFrom != "latest" {
		return nil
	}
	if s.resumed, err = s.config.latest(ctx); err != nil {
		return err
	}
	b := event.NewBatch(0)
	defer b.Release()
	b.SetCheckpoint(checkpointKey, []byte(checkpointVersion+s.resumed))
	return s.out.Publish(ctx, event.Publication{Batches: []*event.Batch{b}, HeldUp: true})
}

func (s *source) arguments() []string {
	args := []string{"--all", "--no-tail"}
	if s.resumed != "" {
		// --after-cursor skips an entry too many if the cursor's own has been
		// rotated away or does not match the units.
		args = append(args, "--cursor="+s.resumed)
	}
	if s.config.Follow {
		args = append(args, "--follow")
	}
	if s.units == nil {
		for _, unit := range s.config.Units {
			args = append(args, "--unit="+unit)
		}
	}
	return args
}

func (s *source) follow(ctx context.Context) error {
	pipe, output, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipe.Close()
	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd, said := s.config.command(running, s.arguments()...)
	cmd.Stdout = output
	if err := errors.Join(cmd.Start(), output.Close()); err != nil {
		return said.explain(err)
	}
	if err := s.read(ctx, pipe); err != nil {
		stop()
		_ = cmd.Wait() // it was killed
		return err
	}
	if err = cmd.Wait(); err == nil && s.config.Follow {
		err = errors.New("it ended")
	}
	if err != nil {
		return said.explain(err)
	}
	return nil
}

// read publishes entries until the pipe ends. What is not stored then is read
// again by the next run.
func (s *source) read(ctx context.Context, pipe *os.File) error {
	input := event.NewBuffer(readBytes)
	defer input.Release()
	defer s.release()
	for {
		_ = pipe.SetReadDeadline(s.due) // a pipe takes one
		input.Grow(readBytes / 2)
		searched := len(input.B)
		n, err := pipe.Read(input.B[searched:min(cap(input.B), searched+readBytes)])
		input.B = input.B[:searched+n]
		switch {
		case errors.Is(err, io.EOF):
			return s.publish(ctx, true)
		case errors.Is(err, os.ErrDeadlineExceeded):
			if err := s.publish(ctx, s.batch.Bytes() >= hurryBytes); err != nil {
				return err
			}
			continue
		case err != nil:
			return err
		}
		consumed, err := s.take(ctx, input.B, searched)
		if err != nil {
			return err
		}
		if consumed > 0 {
			input.B = input.B[:copy(input.B, input.B[consumed:])]
		}
	}
}

// take adds the whole lines in data. None ends before searched.
func (s *source) take(ctx context.Context, data []byte, searched int) (consumed int, err error) {
	for {
		rest := data[consumed:]
		end := bytes.IndexByte(rest[searched:], '\n')
		whole := end >= 0 && searched+end <= policy.MaxEventBytes
		switch {
		case whole:
			rest, consumed = rest[:searched+end], consumed+searched+end+1
		case len(rest) > policy.MaxEventBytes:
			rest, consumed = rest[:policy.MaxEventBytes], consumed+policy.MaxEventBytes
		default:
			return consumed, nil
		}
		if s.units != nil && !s.spilling {
			s.unwanted = !s.units.take(rest, !whole)
		}
		piece := s.spilling || !whole
		if searched, s.spilling = 0, !whole; s.unwanted {
			continue
		}
		e := s.entries.convert(rest, piece)
		if s.resumed != "" && s.resumed == string(s.entries.cursor) && e.Kind == event.JSON || len(e.Payload) == 0 {
			continue
		}
		if err := s.add(ctx, e); err != nil {
			return consumed, err
		}
	}
}

func (s *source) add(ctx context.Context, e *event.Event) error {
	if s.batch == nil {
		if err := s.env.Budget.Reserve(ctx, s.share()); err != nil {
			return err
		}
		s.batch, s.due = event.NewBatch(readBytes), time.Now().Add(gatherTime)
	}
	if s.batch.Add(e); s.batch.Full() {
		return s.publish(ctx, true)
	}
	return nil
}

func (s *source) share() int64 { return min(event.BatchBytes+readBytes, s.env.Budget.Size()) }

func (s *source) publish(ctx context.Context, heldUp bool) error {
	if s.batch == nil {
		return nil
	}
	defer s.release()
	if len(s.entries.cursor) > 0 {
		s.batch.SetCheckpoint(checkpointKey, append([]byte(checkpointVersion), s.entries.cursor...))
	}
	return s.out.Publish(ctx, event.Publication{Batches: []*event.Batch{s.batch}, HeldUp: heldUp})
}

func (s *source) release() {
	if s.batch != nil {
		s.batch.Release()
		s.env.Budget.Release(s.share())
		s.batch, s.due = nil, time.Time{}
	}
}
