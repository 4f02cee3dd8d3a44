package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec"
	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/stdio"
	"github.com/outfall/outfall/core/task"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams/event"
)

func (a *app) tryCommand() *cobra.Command {
	var topic string
	cmd := &cobra.Command{
		Use:   "try TASK",
		Short: "Run a task's steps over standard input",
		Long: "Run the steps of a task or a pipeline over standard input, and print what comes out as JSON Lines.\n" +
			"A copy that route makes has the field _stream. Dead letters and the counts go to standard error.\n" +
			"The task may be the file's or the deployed revision's. Input is decoded as its first source would.\n" +
			"No node is needed, and no file is changed.",
		Example: "  outfall try tidy -c node.yaml < sample.jsonl\n  echo '{\"value\": 212}' | outfall try tidy --topic plant/oven",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			def, t, err := a.loadTask(registry.LoadDeployed, args[0])
			if err != nil {
				// A task of the file can be tried while the file does not go with the deployed revision.
				var alone error
				if def, t, alone = a.loadTask(registry.Load, args[0]); alone == nil {
					err = nil
				}
			}
			if err != nil {
				return err
			}
			return try(cmd, def, t, topic)
		},
	}
	cmd.Flags().StringVar(&topic, "topic", "", "give each event this `TOPIC`")
	return cmd
}

func (a *app) loadTask(load func(string, registry.Options) (*registry.Definition, error), id string) (*registry.Definition, registry.Task, error) {
	def, err := load(a.config, registry.Options{Kinds: kinds.All(), OnlyTasks: true})
	if err != nil {
		return nil, registry.Task{}, err
	}
	var ids []string
	for _, t := range slices.Concat(def.Tasks, def.Parts) {
		if ids = append(ids, t.ID); t.ID == id {
			return def, t, nil
		}
	}
	return nil, registry.Task{}, usageError{fmt.Errorf("the file and the deployed revision have no task or pipeline %q%s", id, conf.DidYouMean(id, ids))}
}

// decoderFor gives the decoder of the first source that feeds a task and has one, or the default.
func decoderFor(def *registry.Definition, t registry.Task) (decoder codec.DecoderConfig) {
	for _, s := range def.Sources {
		if own := reflect.ValueOf(s.Config).Elem().FieldByName("Decoder"); own.IsValid() && (s.Stream == t.Stream || t.Stream == "") {
			if decoder, ok := reflect.TypeAssert[codec.DecoderConfig](own); ok && !decoder.Learns() {
				return decoder
			}
		}
	}
	decoder.SetDefaults()
	return decoder
}

func try(cmd *cobra.Command, def *registry.Definition, t registry.Task, topic string) error {
	plan := *t.Plan
	if plan.Sinks == 0 { // a part of a pipeline, or one that only routes
		plan.Outputs, plan.Sinks = append([]string{""}, plan.Outputs...), 1
	}
	run := &trial{plan: &plan, topic: []byte(topic), out: bufio.NewWriter(cmd.OutOrStdout()), errors: cmd.ErrOrStderr(), began: time.Now()}
	run.chain, run.encoder = task.NewChain(&plan, run), new(codec.EncoderConfig).New(connectors.Env{})
	config := stdio.SourceConfig{Decoder: decoderFor(def, t)}
	source, err := config.NewSource(connectors.Env{
		Stdin: cmd.InOrStdin(), Budget: connectors.NewBudget(policy.BudgetBytes), Log: slog.New(slog.NewTextHandler(run.errors, nil)),
	})
	if err == nil {
		err = source.Run(cmd.Context(), run)
	}
	run.chain.Finish()
	if err = errors.Join(err, run.out.Flush()); err != nil {
		return err
	}
	fmt.Fprintf(run.errors, "%d in, %d out, %d filtered, %s\n", run.in, run.printed, run.chain.Filtered, counted(run.chain.Failed, "dead letter"))
	return nil
}

// trial stands in for both the stream before a task and the streams after it.
type trial struct {
	plan    *registry.Plan
	chain   *task.Chain
	encoder codec.Encoder
	topic   []byte
	out     *bufio.Writer
	errors  io.Writer
	began   time.Time

	in, printed uint64
	line        []byte
}

func (t *trial) Publish(_ context.Context, p event.Publication) error {
	t.chain.Advance(event.Arrival(time.Since(t.began)))
	for _, b := range p.Batches {
		for e := range b.Slice(event.ID{}).Events() {
			input := *e
			if t.in++; len(t.topic) > 0 {
				input.Topic = t.topic
			}
			t.chain.Push(&input)
		}
	}
	return t.out.Flush()
}

func (*trial) Checkpoints() map[string][]byte { return nil }
func (*trial) Dropped(string, int)            {}
func (*trial) Refused(string)                 {}

func (t *trial) Emit(output int, e *event.Event) {
	if output > 0 && output < t.plan.Sinks {
		return
	}
	t.printed++
	t.line, _ = t.encoder.Append(t.line[:0], e) // json_lines takes any event
	line, members := t.out.AvailableBuffer(), t.line
	if output > 0 {
		line, members = field.AppendString(append(line, `{"_stream":`...), t.plan.Outputs[output]), members[1:]
		if bytes.TrimSpace(members)[0] != '}' {
			line = append(line, ',')
		}
	}
	_, _ = t.out.Write(append(append(line, members...), '\n')) // Flush reports a failure
}

func (t *trial) Fail(e *event.Event, _ event.Attrs, cause error) {
	_ = t.out.Flush() // so that a terminal shows both in order; the next one reports a failure
	t.line, _ = t.encoder.Append(t.line[:0], e)
	fmt.Fprintf(t.errors, "dead letter at event %d: %s\n  %s\n", t.in, appendPrintable(nil, cause.Error()), appendPrintable(nil, string(t.line)))
}
