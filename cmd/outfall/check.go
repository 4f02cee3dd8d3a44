package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/check"
	"github.com/outfall/outfall/registry"
)

// remedies says where to look for each cause.
var remedies = map[connectors.Cause]string{
	connectors.CauseDNS:         "check the host's spelling, and this machine's name servers",
	connectors.CauseRefused:     "the host is up, but nothing listens on that port; check the port and the service",
	connectors.CauseUnreachable: "there is no route to the host; check the uplink",
	connectors.CauseTimeout:     "check the uplink and firewalls, or allow more time with --timeout",
	connectors.CauseTLS:         "check the URL's scheme, the keys under tls, and this machine's clock",
	connectors.CauseCredentials: "check the credentials, and what they are allowed to do",
	connectors.CauseMissing:     "check the path or the name, or create it",
	connectors.CausePermission:  "give the node's user access",
	connectors.CauseInUse:       "another program has the address; `ss -ltnp` names it",
}

func (a *app) checkCommand() *cobra.Command {
	var asJSON bool
	var o check.Options
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Try each source's and sink's connection and credentials",
		Long: "Try each source's and sink's connection and credentials, sending no event. A running node is not\n" +
			"disturbed. It fails if any connector does; what it could not try is shown as unverified.\n" +
			"Run it as the node's user, with the node's environment.",
		Example: "  outfall check -c node.yaml\n  outfall check --timeout 1m --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Timeout <= 0 {
				return usageError{errors.New("--timeout must be above zero")}
			}
			def, err := registry.LoadDeployed(a.config, registry.Options{Kinds: kinds.All()})
			if err != nil {
				return err
			}
			o.Version, o.MayBeRunning = buildVersion(), true
			if client, err := a.client(); err == nil {
				node, err := client.Status(cmd.Context())
				if o.MayBeRunning = err != nil && !errors.Is(err, syscall.ECONNREFUSED); err == nil {
					o.Running = &node
				}
			}
			results := check.Run(cmd.Context(), def, o)
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), results)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), checkText(results))
			}
			if _, found := otherOwner(string(def.Node.DataDir), os.Geteuid()); found {
				cmd.PrintErrln("note: the node runs as another user, whose access to files and ports may differ")
			}
			return errors.Join(err, checkFailures(results))
		},
	}
	cmd.Flags().DurationVar(&o.Timeout, "timeout", 15*time.Second, "the `TIME` that each connector may take")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func checkText(results []check.Result) string {
	var b strings.Builder
	for _, r := range results {
		verdict := string(r.Verdict)
		if r.Cause != "" {
			verdict += " (" + string(r.Cause) + ")"
		}
		fmt.Fprintf(&b, "%s %s: %s\n%s%s", r.Role, r.ID, verdict, wrapped("    ", r.Detail), wrapped("    ", remedies[r.Cause]))
	}
	return b.String()
}

func checkFailures(results []check.Result) error {
	failed := 0
	for _, r := range results {
		if r.Verdict == connectors.Failed {
			failed++
		}
	}
	if failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d checks failed", failed, len(results))
}
