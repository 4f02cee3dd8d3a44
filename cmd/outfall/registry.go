package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/core/admin"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
)

func (a *app) registryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "registry",
		Short: "Change the definitions that the running node keeps beside its file",
		Long: "A node runs its file plus the deployed revision of its registry. What is imported, or edited\n" +
			"in the console or through the API, is a draft until it is deployed.",
		Example: "  outfall registry export > bundle.json\n  outfall registry import bundle.json\n  outfall registry deploy",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.exportCommand(), a.importCommand(), a.deployCommand(), a.historyCommand(), a.rollbackCommand())
	return cmd
}

// withClient makes the body of a command that calls the running node.
func (a *app) withClient(run func(*cobra.Command, *admin.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		err = run(cmd, client, args)
		if _, refused := errors.AsType[*admin.Error](err); refused {
			return fmt.Errorf("nothing was changed:\n%w", err)
		}
		return err
	}
}

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "export",
		Short:   "Print the drafts as one bundle",
		Long:    "Print the drafts as one bundle, in JSON. Literal credentials are redacted; importing the\nbundle into the same node keeps them.",
		Example: "  outfall registry export > bundle.json",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			bundle, err := client.Export(cmd.Context())
			if err != nil {
				return err
			}
			var indented bytes.Buffer
			if err = json.Indent(&indented, bundle, "", "  "); err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), &indented)
			}
			return err
		}),
	}
}

func (a *app) importCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "import FILE",
		Short:   "Replace the drafts with a bundle",
		Long:    "Replace all the drafts with a bundle in JSON or YAML; - is standard input. A bad bundle changes\nnothing, and nothing runs before it is deployed.",
		Example: "  outfall registry import bundle.json",
		Args:    cobra.ExactArgs(1),
		RunE: a.withClient(func(cmd *cobra.Command, client *admin.Client, args []string) error {
			input := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return usageError{err}
				}
				defer file.Close()
				input = file
			}
			bundle, err := io.ReadAll(io.LimitReader(input, conf.MaxJSONBytes+1))
			if err == nil {
				err = client.Import(cmd.Context(), bundle)
			}
			if err != nil {
				return err
			}
			diff, err := client.Diff(cmd.Context())
			if err != nil {
				return err
			}
			for _, p := range diff.Problems {
				cmd.PrintErrln(p.String())
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), "imported; ", describeDiff(&diff))
			return err
		}),
	}
}

func describeDiff(diff *registry.Diff) string {
	if len(diff.Changes) == 0 {
		return fmt.Sprintf("the drafts are the same as revision %d\n", diff.Revision)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "the drafts differ from revision %d\n", diff.Revision)
	for _, c := range diff.Changes {
		fmt.Fprintf(&b, "  %s %s %s\n", c.Change, strings.TrimSuffix(c.Section, "s"), c.ID)
	}
	return b.String()
}

func (a *app) deployCommand() *cobra.Command {
	var note string
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:     "deploy",
		Short:   "Run the drafts as the next revision",
		Long:    "Run the drafts as the next revision. Only what changed restarts. If they are not valid together\nwith the node's file, the node goes on as it was and this command fails.",
		Example: "  outfall registry deploy --dry-run\n  outfall registry deploy --note 'add the archive'",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			diff, err := client.Diff(cmd.Context())
			if err != nil {
				return err
			}
			if !dryRun {
				result, err := client.Deploy(cmd.Context(), diff.ETag, note)
				return printDeployed(cmd, &result, err, asJSON)
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), diff)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), describeDiff(&diff))
			}
			if problems := registry.Problems(diff.Problems); problems.Fatal() {
				return problems
			} else if len(problems) > 0 {
				cmd.PrintErrln(problems)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&note, "note", "", "`TEXT` for the history")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would change, and what is wrong")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func printDeployed(cmd *cobra.Command, result *status.Deployed, err error, asJSON bool) error {
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(cmd.OutOrStdout(), result)
	}
	for _, warning := range result.Warnings {
		cmd.PrintErrln(warning)
	}
	headline := fmt.Sprint("deployed revision ", result.Revision.Number, restores(result.Revision))
	_, err = io.WriteString(cmd.OutOrStdout(), describeRestarts(headline, result.Stopped, result.Started))
	return err
}

func restores(r status.Revision) string {
	if r.Restores == nil {
		return ""
	}
	return fmt.Sprintf(" (restores %d)", *r.Restores)
}

func (a *app) historyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "history",
		Short:   "List the revisions, newest first",
		Example: "  outfall registry history",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
			history, err := client.History(cmd.Context())
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(cmd.OutOrStdout(), history)
			}
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(w, "REVISION\tTIME\tORIGIN\tHASH\tNOTE")
			for _, r := range history.Items {
				number := strconv.FormatUint(r.Number, 10)
				if r.Current {
					number += " (deployed)"
				}
				fmt.Fprintf(w, "%s\t%s\t%s\t%.12s\t%s\n", number, r.Time.Local().Format(time.DateTime), r.Origin, r.Hash, strings.TrimSpace(r.Note+restores(r)))
			}
			return w.Flush()
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) rollbackCommand() *cobra.Command {
	var note string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "rollback [REVISION]",
		Short:   "Run an earlier revision again",
		Long:    "Run an earlier revision again, as a new one. The default is the one before the deployed one;\n0 is the node's file alone.",
		Example: "  outfall registry rollback\n  outfall registry rollback 12",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withClient(func(cmd *cobra.Command, client *admin.Client, args []string) error {
			var to *uint64
			if len(args) > 0 {
				number, err := strconv.ParseUint(args[0], 10, 64)
				if err != nil {
					return usageError{fmt.Errorf("%q is not the number of a revision; outfall registry history lists them", args[0])}
				}
				to = &number
			}
			result, err := client.Rollback(cmd.Context(), to, note)
			return printDeployed(cmd, &result, err, asJSON)
		}),
	}
	cmd.Flags().StringVar(&note, "note", "", "`TEXT` for the history")
	jsonFlag(cmd, &asJSON)
	return cmd
}
