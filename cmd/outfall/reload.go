package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/core/admin"
)

func (a *app) reloadCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the running node apply its file",
		Long: "Have the running node read its file again, and wait until it runs it. Only what changed\n" +
			"restarts. If the file is bad, the node goes on as it was and this command fails.",
		Example: "  outfall reload -c node.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			result, err := client.Reload(cmd.Context())
			if _, refused := errors.AsType[*admin.Error](err); refused {
				return fmt.Errorf("nothing was changed:\n%w", err)
			} else if err != nil { // a call that broke off may have done its work
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), result)
			}
			for _, warning := range result.Warnings {
				cmd.PrintErrln(warning)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), describeRestarts("reloaded; config hash "+result.ConfigHash, result.Stopped, result.Started))
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func describeRestarts(headline string, stopped, started []string) string {
	lines := []string{headline}
	for _, name := range stopped {
		if !slices.Contains(started, name) {
			lines = append(lines, "  stopped "+name)
		}
	}
	for _, name := range started {
		if slices.Contains(stopped, name) {
			lines = append(lines, "  restarted "+name)
		} else {
			lines = append(lines, "  started "+name)
		}
	}
	return strings.Join(lines, "\n") + "\n"
}
