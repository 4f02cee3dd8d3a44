package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/connectors/stdio"
	"github.com/outfall/outfall/core"
	"github.com/outfall/outfall/core/logs"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

// silent is a level at which nothing is logged.
const silent = slog.LevelError + 1

// runFlags is what the command line says about one run.
type runFlags struct {
	untilDone bool
	overrides registry.Overrides
	labels    []string
	level     slog.Level
}

func (a *app) runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the node",
		Long: "Run the node until SIGTERM or SIGINT. SIGHUP reloads its file.\n\n" +
			"-o, --sink, --endpoint and --encoder change the file's sink for this run only, on a cursor\n" +
			"of its own; the file's sinks keep their backlog.",
		Example: "  outfall run -c node.yaml\n" +
			"  outfall run -c node.yaml --until-done -o events.jsonl\n" +
			"  journalctl -o json | outfall run --stdin --endpoint https://collect.example.com/v1/events",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := a.config
			if f.overrides.Stdin {
				f.untilDone = true
				if !cmd.Flags().Changed("config") {
					path = ""
				}
			}
			return f.run(cmd, path)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.untilDone, "until-done", false, "exit when files and standard input are read and the sinks have drained")
	flags.BoolVar(&f.overrides.Stdin, "stdin", false, "read standard input to its end in place of the file's sources; needs no file")
	flags.StringVarP(&f.overrides.Output, "output", "o", "", "write the events to the file at `PATH`")
	flags.StringVar(&f.overrides.Sink, "sink", "", "use a sink of this `KIND`, or start from the file's sink with this id")
	flags.StringVar(&f.overrides.Endpoint, "endpoint", "", "send to this `URL` or path")
	flags.StringVar(&f.overrides.Encoder, "encoder", "", "use the encoder of this `TYPE`")
	flags.StringArrayVar(&f.labels, "label", nil, "add `k=v` to the node's labels; may be repeated")
	flags.StringVar(&f.overrides.DataDir, "data-dir", "", "keep logs and cursors in `DIR`")
	flags.TextVar(&f.level, "log-level", slog.LevelInfo, "the least `LEVEL` that is logged: debug, info, warn or error; warn for a one-off run")
	return cmd
}

func (f *runFlags) load(path string) (*registry.Definition, error) {
	overrides := f.overrides
	overrides.Labels = map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return nil, usageError{fmt.Errorf("--label %q is not of the form k=v", label)}
		}
		overrides.Labels[key] = value
	}
	def, err := registry.Load(path, registry.Options{Kinds: kinds.All(), Overrides: overrides, UntilDone: f.untilDone})
	if err != nil {
		return nil, err
	}
	for _, warning := range def.Warnings {
		fmt.Fprintln(os.Stderr, warning.String())
	}
	return def, nil
}

func (f *runFlags) run(cmd *cobra.Command, path string) error {
	// From the very start, since the default for each is to die at once.
	ctx, stopListening := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stopListening()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	def, err := f.load(path)
	if err != nil {
		return err
	}
	if err := checkOwner(string(def.Node.DataDir), os.Geteuid()); err != nil {
		return err
	}
	var level slog.LevelVar
	if level.Set(f.level); f.oneOff() && !cmd.Flags().Changed("log-level") {
		level.Set(slog.LevelWarn)
	}
	stderr := &footer{out: cmd.ErrOrStderr()}
	log := newLogger(stderr, &level)
	// For code that has no logger of its own, such as the renewal of certificates.
	slog.SetDefault(slog.New(logs.Bounded(log.Handler())))
	tuneRuntime()
	followMemoryLimit(log, memlimit.FromCgroup)

	// Dying of SIGPIPE would leave the cursors unwritten.
	signal.Ignore(syscall.SIGPIPE)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	stdout := pipeWatcher{cmd.OutOrStdout(), func() {
		level.Set(silent)
		end(syscall.EPIPE)
	}}

	unit := service{slog.Default()}
	recovered := unit.recovering(ctx)
	node, err := core.Start(def, core.Options{
		Log: log, Stdin: cmd.InOrStdin(), Stdout: stdout, Version: buildVersion(), Built: buildDate(), Clock: streams.ThisMachine(), Reloading: unit.reloading,
		File: path, Load: func() (*registry.Definition, error) { return f.load(path) },
	})
	recovered()
	if err != nil {
		return err
	}
	log.Info("started", "node", node.ID(), "version", buildVersion(), "config_hash", node.ConfigHash(), "data_dir", def.Node.DataDir)
	unit.attend(ctx, node)
	releaseStartup()
	go reloadOnHangup(ctx, node, hangups)

	if f.untilDone {
		err = waitUntilDone(ctx, node, stderr, cmd.OutOrStdout())
	} else {
		<-ctx.Done()
	}
	readerLeft := errors.Is(context.Cause(ctx), syscall.EPIPE)
	stopListening() // a second signal ends the process at once, which loses nothing
	unit.stopping()
	stopErr := node.Stop()
	log.Info("stopped")
	if readerLeft {
		return stopErr
	}
	if f.untilDone {
		final := node.Stats()
		if _, _, ok := terminalSize(stderr.out); ok {
			printSummary(stderr, &final)
		}
		fmt.Fprint(stderr, shortfalls(&final))
	}
	return errors.Join(err, stopErr)
}

// oneOff reports whether someone is waiting for this run's output, not its log.
func (f *runFlags) oneOff() bool {
	o := &f.overrides
	return f.untilDone || o.Output+o.Sink+o.Endpoint+o.Encoder != ""
}

func waitUntilDone(ctx context.Context, node *core.Node, stderr *footer, stdout io.Writer) error {
	_, _, watched := terminalSize(stderr.out)
	_, _, shared := terminalSize(stdout)
	// Events that go to the same terminal are progress enough, and would garble the line.
	printsEvents := slices.ContainsFunc(node.Stats().Sinks, func(s status.Sink) bool { return s.Kind == stdio.SinkKind.Name })
	if watched && (!shared || !printsEvents) {
		defer showProgress(ctx, stderr, node)()
	}
	err := node.Wait(ctx)
	if ctx.Err() != nil {
		return errors.New("stopped before it was done; the same command goes on from here")
	}
	return err
}

// pipeWatcher is an output that says when its reader has gone, as head does.
type pipeWatcher struct {
	io.Writer
	closed func()
}

func (p pipeWatcher) Write(b []byte) (int, error) {
	n, err := p.Writer.Write(b)
	if errors.Is(err, syscall.EPIPE) {
		p.closed()
	}
	return n, err
}

func reloadOnHangup(ctx context.Context, node *core.Node, hangups <-chan os.Signal) {
	for {
		select {
		case <-hangups:
			_, _ = node.ReloadFile() // the node logs the outcome
		case <-ctx.Done():
			return
		}
	}
}
