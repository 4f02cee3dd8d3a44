// Outfall is a store-and-forward daemon for edge gateways.
//
// This package holds the flags, the output and the exit codes, and the one
// list of the kinds in the build.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/core/admin"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

const defaultConfig = "/etc/outfall/outfall.yaml"

const (
	exitFailed  = 1
	exitUsage   = 2 // also a bad configuration
	exitDataDir = 3 // locked, or too new
)

// app holds the flags that all commands share.
type app struct {
	config string
}

// usageError is a command line that makes no sense.
type usageError struct{ err error }

func (e usageError) Error() string { return e.err.Error() }
func (e usageError) Unwrap() error { return e.err }

func main() {
	root := new(app).rootCommand()
	// Whatever fails before a command begins is cobra's word on the command line.
	began := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		began = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return
	}
	if !began {
		err = usageError{fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())}
	}
	if _, ok := errors.AsType[registry.Problems](err); ok {
		fmt.Fprintln(os.Stderr, err)
	} else {
		fmt.Fprintln(os.Stderr, "outfall:", err)
	}
	os.Exit(exitCode(err))
}

func exitCode(err error) int {
	_, problems := errors.AsType[registry.Problems](err)
	_, usage := errors.AsType[usageError](err)
	refusal, _ := errors.AsType[*admin.Error](err)
	switch {
	case problems, usage, refusal != nil && refusal.Invalid:
		return exitUsage
	case errors.Is(err, streams.ErrLocked), errors.Is(err, streams.ErrTooNew):
		return exitDataDir
	}
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "outfall",
		Short: "Store and forward events on an edge gateway",
		Long: "Outfall syncs events from its sources to a log on disk, and delivers them to its sinks\n" +
			"through outages and power cuts.\n\n" +
			"Exit codes: 0 done, 1 failed, 2 bad configuration or usage, 3 data directory locked or too new.",
		Example:       "  outfall init node.yaml\n  outfall run -c node.yaml\n  outfall status -c node.yaml",
		SilenceErrors: true, SilenceUsage: true,
	}
	root.PersistentFlags().StringVarP(&a.config, "config", "c", defaultConfig, "the node's `FILE`")
	root.AddCommand(
		a.runCommand(),
		a.validateCommand(),
		a.initCommand(),
		a.kindsCommand(),
		a.schemaCommand(),
		a.checkCommand(),
		a.statusCommand(),
		a.tailCommand(),
		a.reloadCommand(),
		a.rewindCommand(),
		a.pauseCommand(),
		a.resumeCommand(),
		a.deadCommand(),
		a.inspectCommand(),
		a.tryCommand(),
		a.registryCommand(),
		a.fleetCommand(),
		a.versionCommand(),
		a.manCommand(),
	)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(outfall completion bash)"
		for _, shell := range completion.Commands() {
			shell.Example = "  " + shell.CommandPath() + " > outfall." + shell.Name()
		}
	}
	return root
}

// client finds the running node through its file, even one that is broken by now.
func (a *app) client() (*admin.Client, error) {
	node, port, err := registry.Locate(a.config)
	for _, dir := range registry.LikelyDataDirs(a.config) {
		if admin.Runs(dir, a.config) {
			return admin.NewClient(port.Listen, dir), nil
		}
	}
	return admin.NewClient(port.Listen, string(node.DataDir)), err
}
