package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/core/fleet"
	"github.com/outfall/outfall/registry"
)

// rolloutLease is how long the nodes wait for a deploy command that has fallen silent.
const rolloutLease = time.Minute

// fleetFlags says which fleet, if the file does not.
type fleetFlags struct {
	app *app
	// keys has the shape of the file's key fleet.
	keys struct {
		URL         []string `json:"url"`
		Credentials string   `json:"credentials,omitempty"`
		Bucket      string   `json:"bucket,omitempty"`
	}
	asJSON bool
}

func (a *app) fleetCommand() *cobra.Command {
	f := &fleetFlags{app: a}
	cmd := &cobra.Command{
		Use:   "fleet",
		Short: "Change and watch many nodes",
		Long: "Change and watch the nodes that share a NATS bucket. These commands read only the key fleet of\n" +
			"the file, or no file if --url is given.",
		Example: "  outfall fleet deploy -c operator.yaml --selector site=plant-7 bundle.yaml\n  outfall fleet status --url tls://nats.example.com --credentials operator.creds",
	}
	flags := cmd.PersistentFlags()
	flags.StringSliceVar(&f.keys.URL, "url", nil, "the NATS server's `URL`, in the place of the file")
	flags.StringVar(&f.keys.Credentials, "credentials", "", "with --url, the operator's .creds `FILE`")
	flags.StringVar(&f.keys.Bucket, "bucket", "", "with --url, the bucket's `NAME` (default outfall)")
	cmd.AddCommand(f.deployCommand(), f.statusCommand(), f.haltCommand())
	return cmd
}

func (f *fleetFlags) connect(ctx context.Context) (_ *fleet.Operator, err error) {
	var keys *registry.Fleet
	switch {
	case len(f.keys.URL) > 0:
		given, _ := json.Marshal(f.keys) // strings always encode
		keys, err = registry.ParseFleet("", fmt.Appendf(nil, `{"fleet": %s}`, given))
	case f.keys.Credentials != "" || f.keys.Bucket != "":
		err = usageError{errors.New("--credentials and --bucket go with --url")}
	default:
		keys, err = registry.LoadFleet(f.app.config)
	}
	if err != nil {
		return nil, err
	}
	return fleet.Connect(ctx, keys, new(net.Dialer).DialContext)
}

// withOperator makes the body of a command that needs only its connection to the fleet.
func (f *fleetFlags) withOperator(run func(*cobra.Command, *fleet.Operator) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		operator, err := f.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer operator.Close()
		return run(cmd, operator)
	}
}

// selectorValue is the flag --selector.
type selectorValue struct{ *fleet.Selector }

func (v selectorValue) String() string { return strings.Join(*v.Selector, ",") }
func (selectorValue) Type() string     { return "selector" }
func (v selectorValue) Set(text string) error {
	more, err := fleet.ParseSelector(text)
	*v.Selector = append(*v.Selector, more...)
	return err
}

func selectorFlag(cmd *cobra.Command, s *fleet.Selector) {
	cmd.Flags().VarP(selectorValue{s}, "selector", "l", "only the nodes with these `LABELS`, as in site=plant-7,ring!=last")
}

// operatorName is for other operators to read, and proves nothing.
func operatorName() string {
	name := "someone"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

func (f *fleetFlags) deployCommand() *cobra.Command {
	d := fleet.Deployment{Lease: rolloutLease}
	var all bool
	cmd := &cobra.Command{
		Use:   "deploy BUNDLE",
		Short: "Roll a bundle out, a few nodes first",
		Long: "Roll a bundle out to the nodes that match: first to the canaries, then in waves that grow fourfold.\n" +
			"If a node refuses it or turns unhealthy, or this command is interrupted or dies, the rollout halts\n" +
			"and every node that took the bundle goes back. Else it is released, also to nodes that come later.",
		Example: "  outfall fleet deploy -c operator.yaml --selector site=plant-7 bundle.yaml\n  outfall fleet deploy --all --canaries 3 --observe 5m --note 'New endpoint' bundle.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case !all && len(d.Selector) == 0:
				return usageError{errors.New("choose the nodes with --selector, or --all")}
			case d.Canaries < 1 || d.MaxFailures < 0:
				return usageError{errors.New("--canaries must be above zero, and --max-failures not below")}
			case d.Observe <= 0 || d.Timeout <= 0:
				return usageError{errors.New("--observe and --timeout must be above zero")}
			case len(d.Note) > fleet.MaxNoteBytes:
				return usageError{fmt.Errorf("--note takes at most %d bytes", fleet.MaxNoteBytes)}
			}
			if d.Bundle, err = readFleetBundle(args[0]); err != nil {
				return err
			}
			// A second signal ends the process at once.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			context.AfterFunc(ctx, stop)
			operator, err := f.connect(ctx)
			if err != nil {
				return err
			}
			defer operator.Close()
			d.By, d.Say = operatorName(), func(line string) { cmd.PrintErr(wrapped("", line)) }
			outcome, err := operator.Deploy(ctx, d)
			if err != nil {
				return err
			}
			return f.printOutcome(cmd.OutOrStdout(), outcome)
		},
	}
	selectorFlag(cmd, &d.Selector)
	flags := cmd.Flags()
	flags.BoolVar(&all, "all", false, "every node of the fleet")
	flags.IntVar(&d.Canaries, "canaries", 1, "the `NUMBER` of nodes that go first")
	flags.IntVar(&d.MaxFailures, "max-failures", 0, "the `NUMBER` of nodes that may fail without halting the rollout")
	flags.DurationVar(&d.Observe, "observe", time.Minute, "the `TIME` for which each node watches its health")
	flags.DurationVar(&d.Timeout, "timeout", 2*time.Minute, "the `TIME` that a wave may take beyond twice --observe")
	flags.StringVar(&d.Note, "note", "", "a `TEXT` to keep with the revision")
	cmd.MarkFlagsMutuallyExclusive("selector", "all")
	jsonFlag(cmd, &f.asJSON)
	return cmd
}

// readFleetBundle checks all that can be without a node.
func readFleetBundle(path string) (*registry.Bundle, error) {
	data, err := conf.ReadFile(path)
	if err != nil {
		return nil, usageError{fmt.Errorf("cannot read the bundle %s: %w", path, err)}
	}
	bundle, err := registry.ParseBundle(path, data, kinds.All())
	if err != nil {
		return nil, err
	}
	if problems := append(bundle.LiteralSecrets(), bundle.Check()...); problems.Fatal() {
		return nil, problems
	}
	return bundle, nil
}

func (f *fleetFlags) printOutcome(w io.Writer, o *fleet.Outcome) (err error) {
	if f.asJSON {
		err = printJSON(w, o)
	} else if o.Halted == "" {
		_, err = fmt.Fprintf(w, "revision %d is released: %s passed, %d failed, %d to catch up\n",
			o.Revision, counted(uint64(len(o.Passed)), "node"), len(o.Failed), len(o.Absent))
	}
	if o.Halted != "" {
		return fmt.Errorf("revision %d is halted, and its nodes go back: %s", o.Revision, oneLine(o.Halted, 3*pageWidth))
	}
	return err
}

func (f *fleetFlags) haltCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "halt",
		Short:   "End the rollout that is under way",
		Long:    "End the rollout that is under way, whoever began it. Every node that took its bundle goes back.",
		Example: "  outfall fleet halt -c operator.yaml",
		Args:    cobra.NoArgs,
		RunE: f.withOperator(func(cmd *cobra.Command, operator *fleet.Operator) error {
			halted, err := operator.Halt(cmd.Context(), operatorName()+" halted it")
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "revision %d is halted\n", halted.Number)
			}
			return err
		}),
	}
}

func (f *fleetFlags) statusCommand() *cobra.Command {
	var selector fleet.Selector
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show each node's revision, state, backlog and last contact",
		Long:    "Show each node's revision, state, backlog and last contact. Times go by the NATS server's clock.",
		Example: "  outfall fleet status -c operator.yaml\n  outfall fleet status --selector site=plant-7 --json",
		Args:    cobra.NoArgs,
		RunE: f.withOperator(func(cmd *cobra.Command, operator *fleet.Operator) error {
			view, err := operator.Overview(cmd.Context(), selector)
			if err != nil {
				return err
			} else if f.asJSON {
				return printJSON(cmd.OutOrStdout(), view)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), fleetText(view))
			return err
		}),
	}
	selectorFlag(cmd, &selector)
	jsonFlag(cmd, &f.asJSON)
	return cmd
}

func fleetText(view *fleet.Overview) string {
	var head, notes strings.Builder
	describe := func(r *fleet.Revision, state string) {
		head.WriteString(wrapped("", strings.TrimSuffix(fmt.Sprintf("revision %d for %s %s; %s", r.Number, r.Selector, state, r.Note), "; ")))
	}
	for i := range view.Released {
		describe(&view.Released[i], "is released")
	}
	if r := view.Rollout; r != nil && r.Halted != "" {
		describe(&r.Revision, "is halted: "+r.Halted)
	} else if r != nil {
		describe(&r.Revision, "is being rolled out by "+r.By)
	}
	if len(view.Nodes) == 0 {
		return head.String() + "no node has reported, or none matches\n"
	}
	number := func(revision uint64) string {
		if revision == 0 {
			return "-"
		}
		return strconv.FormatUint(revision, 10)
	}
	rows := [][]string{{"NODE", "REVISION", "WANTED", "STATE", "BACKLOG", "BYTES", "FAILING", "LAST CONTACT"}}
	for i := range view.Nodes {
		m := &view.Nodes[i]
		id, state := oneLine(m.ID, pageWidth), oneLine(string(m.State), pageWidth)
		if m.About != 0 && m.State != fleet.Offline {
			state += " " + number(m.About)
		}
		rows = append(rows, []string{
			id, number(m.Revision), number(m.Wanted), state, brief(m.BacklogEvents), bytesText(m.BacklogBytes),
			strconv.Itoa(m.Failing), spanText(view.Time.Sub(m.LastContact).Seconds()) + " ago",
		})
		if m.Reason != "" {
			notes.WriteString(wrapped("  ", id+": "+m.Reason))
		}
		if m.Rival != "" {
			notes.WriteString(wrapped("  ", id+": another node, on the host "+m.Rival+", has this id too and is refused"))
		}
	}
	return strings.TrimSpace(head.String()+"\n"+table(rows)+"\n"+notes.String()) + "\n"
}
