package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/streams"
)

// version and built are set by the linker in make build.
var version, built string

// buildDate is a day that no right clock is before.
func buildDate() time.Time {
	if date, err := time.Parse(time.DateOnly, built); err == nil {
		return date
	}
	return streams.FirstRelease
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "version", Short: "Print the build's version", Example: "  outfall version --json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{buildVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), build)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "outfall %s (%s, %s)\n", build.Version, build.Go, build.Platform)
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
