package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/core/admin"
	"github.com/outfall/outfall/core/status"
)

// maxProblems keeps the tables within reach when hundreds of sinks fail at once.
const maxProblems = 20

func (a *app) statusCommand() *cobra.Command {
	var asJSON, watch bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is stuck, why, and how long the disk will last",
		Long: "Show the running node's problems, the most urgent first, and then its sources, streams,\n" +
			"tasks and sinks. Rates are in events a second, over the last half minute.",
		Example: "  outfall status\n  outfall status --watch\n  outfall status --json | jq '.sinks[] | {id, lag_events}'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval <= 0 {
				return usageError{errors.New("--interval must be above zero")}
			}
			client, err := a.client()
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			node, err := client.Status(cmd.Context())
			switch {
			case err != nil:
				return err
			case watch:
				return watchStatus(cmd.Context(), client, interval, statusPainter(out, asJSON), node)
			case asJSON:
				return printJSON(out, node)
			}
			_, err = io.WriteString(out, statusText(&node))
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on showing it, also through a restart of the node; --json gives one line each time")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the `TIME` between two looks of --watch")
	return cmd
}

// painter shows one status, or why there is none.
type painter func(node *status.Node, unreachable error) error

func watchStatus(ctx context.Context, client *admin.Client, interval time.Duration, paint painter, node status.Node) error {
	var unreachable error
	for {
		if err := paint(&node, unreachable); err != nil {
			return err
		}
		time.Sleep(interval)
		node, unreachable = client.Status(ctx)
	}
}

func statusPainter(out io.Writer, asJSON bool) painter {
	display := screen{out: out}
	return func(node *status.Node, unreachable error) error {
		switch {
		case asJSON && unreachable != nil:
			return json.NewEncoder(out).Encode(map[string]string{"error": unreachable.Error()})
		case asJSON:
			return json.NewEncoder(out).Encode(node)
		case unreachable != nil:
			return display.show(wrapped("! ", unreachable.Error()))
		}
		return display.show(statusText(node))
	}
}

func statusText(n *status.Node) string {
	var b strings.Builder
	b.WriteString(wrapped("", fmt.Sprintf("%s: up %s, %s of disk free, config %.12s, version %s",
		n.ID, spanText(n.Time.Sub(n.Started).Seconds()), bytesText(n.DiskFreeBytes), n.ConfigHash, n.Version)))
	b.WriteString(surroundings(n) + "\n")
	problems := problemsOf(n)
	for _, p := range problems[:min(len(problems), maxProblems)] {
		b.WriteString(wrapped("! ", p.what))
		for _, detail := range p.details {
			b.WriteString(wrapped("    ", detail))
		}
	}
	if len(problems) == 0 {
		b.WriteString("no problems\n")
	} else if len(problems) > maxProblems {
		fmt.Fprintf(&b, "! and %d more; --json has every error\n", len(problems)-maxProblems)
	}
	for _, section := range []string{sinkTable(n), taskTable(n), streamTable(n), sourceTable(n), pastErrors(n)} {
		if section != "" {
			b.WriteString("\n" + section)
		}
	}
	return b.String()
}

func sinkTable(n *status.Node) string {
	rows := [][]string{{"SINK", "STREAM", "STATE", "GUARANTEE", "RATE", "BACKLOG", "OLDEST", "DRAINS", "DEAD", "DROPPED"}}
	for _, s := range n.Sinks {
		oldest, drains := "-", "-"
		if s.LagEvents > 0 {
			oldest = spanText(s.LagSeconds)
		}
		if s.DrainSeconds == nil {
			drains = "no"
		} else if s.Behind {
			drains = spanText(*s.DrainSeconds)
		}
		rows = append(rows, []string{
			s.ID, s.Stream, string(s.State), cmp.Or(s.Guarantee, "-"), brief(s.EventsPerSecond), brief(s.LagEvents), oldest, drains,
			brief(s.Letters.Pending), brief(total(s.Dropped)),
		})
	}
	return table(rows)
}

func taskTable(n *status.Node) string {
	if len(n.Tasks) == 0 {
		return ""
	}
	rows := [][]string{{"TASK", "STREAM", "STATE", "RATE", "BACKLOG", "IN", "OUT", "FILTERED", "DEAD", "KEYS"}}
	for _, t := range n.Tasks {
		rows = append(rows, []string{
			t.ID, t.Stream, string(t.State), brief(t.EventsPerSecond), brief(t.LagEvents), brief(t.SinceStart.Delivered), brief(t.Out),
			brief(t.Filtered), brief(t.Letters.Pending), brief(uint64(t.Keys)),
		})
	}
	return table(rows)
}

func streamTable(n *status.Node) string {
	rows := [][]string{{"STREAM", "DISK", "HELD", "MAX", "GROWTH", "FULL", "HELD BY"}}
	for _, s := range n.Streams {
		limit, growth, full := bytesText(s.MaxBytes), "-", "-"
		if !s.Logged {
			limit = "no log"
		}
		if hourly := int64(s.GrowthBytesPerSecond * time.Hour.Seconds()); hourly > 0 {
			growth = "+" + bytesText(hourly) + "/h"
		} else if hourly < 0 {
			growth = "-" + bytesText(-hourly) + "/h"
		}
		if s.FullSeconds != nil {
			if full = inTime(*s.FullSeconds); s.FullBy == status.ByMinFree {
				full += " (disk)"
			}
		}
		rows = append(rows, []string{s.ID, bytesText(s.DiskBytes), bytesText(s.HeldBytes), limit, growth, full, cmp.Or(s.HeldBy, "-")})
	}
	return table(rows)
}

func sourceTable(n *status.Node) string {
	rows := [][]string{{"SOURCE", "KIND", "STREAM", "STATE", "RATE", "EVENTS", "DROPPED", "REFUSED", "ADDRESS"}}
	for _, s := range n.Sources {
		rows = append(rows, []string{
			s.ID, s.Kind, s.Stream, string(s.State), brief(s.EventsPerSecond), brief(s.Events), brief(total(s.Dropped)),
			brief(total(s.Refused)), cmp.Or(s.Address, "-"),
		})
	}
	return table(rows)
}

// pastErrors gives the last errors that are not among the problems.
func pastErrors(n *status.Node) string {
	var b strings.Builder
	f := findings{node: n}
	for role, s := range consumers(n) {
		if s.LastError != nil && !s.State.Failing() {
			b.WriteString(wrapped("  ", role+" "+s.ID+", "+f.dated(s.LastError)))
		}
	}
	for _, s := range n.Sources {
		if s.LastError != nil && (!s.State.Failing() || s.ByStream) {
			b.WriteString(wrapped("  ", "source "+s.ID+", "+f.dated(s.LastError)))
		}
	}
	if b.Len() == 0 {
		return ""
	}
	return "earlier errors\n" + b.String()
}
