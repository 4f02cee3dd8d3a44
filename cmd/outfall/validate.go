package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
)

// verdict is what validate finds. A file that is not valid has only problems.
type verdict struct {
	Valid    bool               `json:"valid"`
	Hash     string             `json:"hash,omitempty"`
	Disk     *diskUse           `json:"disk,omitempty"`
	Problems []registry.Problem `json:"problems"`
}

// diskUse is the most that the logs in a data directory can take.
type diskUse struct {
	DataDir     string      `json:"data_dir"`
	MaxBytes    int64       `json:"max_bytes"`
	Streams     []diskShare `json:"streams"`
	DeadLetters []diskShare `json:"dead_letters"`
}

type diskShare struct {
	ID       string `json:"id"`
	MaxBytes int64  `json:"max_bytes"`
}

func (a *app) validateCommand() *cobra.Command {
	var allowUnresolved, asJSON bool
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check the node's file",
		Long: `Validate checks the node's file, together with the deployed revision if its data directory has
one, and the local files that they name. It opens no socket.
It lists every problem, or prints the config hash and the worst-case disk use.`,
		Example: `  outfall validate -c node.yaml
  outfall validate -c gateway.yaml --allow-unresolved --json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError{fmt.Errorf("name the file with -c, as in: %s -c %s", cmd.CommandPath(), args[0])}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			def, err := registry.LoadDeployed(a.config, registry.Options{Kinds: kinds.All(), AllowUnresolved: allowUnresolved})
			var v verdict
			if v.Problems, _ = errors.AsType[registry.Problems](err); err == nil {
				v = verdict{Valid: true, Hash: def.Hash, Disk: worstDiskUse(def), Problems: append([]registry.Problem{}, def.Warnings...)}
			}
			switch {
			case asJSON:
				return errors.Join(err, printJSON(cmd.OutOrStdout(), v))
			case err != nil:
				return err
			}
			for _, warning := range v.Problems {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s\n\n", warning)
			}
			return v.print(cmd.OutOrStdout(), a.config)
		},
	}
	cmd.Flags().BoolVar(&allowUnresolved, "allow-unresolved", false, "only warn of secrets and local files that this machine lacks")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func worstDiskUse(def *registry.Definition) *diskUse {
	use := &diskUse{DataDir: string(def.Node.DataDir), Streams: []diskShare{}, DeadLetters: []diskShare{}}
	add := func(to *[]diskShare, id string, size policy.Size) {
		*to = append(*to, diskShare{id, int64(size)})
		use.MaxBytes += min(int64(size), math.MaxInt64-use.MaxBytes)
	}
	for _, s := range def.Streams {
		if s.WAL.Enabled {
			add(&use.Streams, s.ID, s.WAL.MaxBytes)
		}
	}
	for _, s := range def.Sinks {
		// A best_effort sink counts what is refused, and keeps none of it.
		if s.Config.Settings().Delivery.Mode == policy.AtLeastOnce {
			add(&use.DeadLetters, s.ID, s.DeadLetters.MaxBytes)
		}
	}
	for _, t := range def.Tasks {
		add(&use.DeadLetters, status.TaskPrefix+t.ID, t.DeadLetters.MaxBytes)
	}
	return use
}

func (v verdict) print(out io.Writer, name string) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s is valid\nhash: %s\ndisk: at most %s of logs in %s\n", name, v.Hash, bytesText(v.Disk.MaxBytes), v.Disk.DataDir)
	for _, s := range v.Disk.Streams {
		fmt.Fprintf(w, "  stream %s\t%s\n", s.ID, bytesText(s.MaxBytes))
	}
	for _, s := range v.Disk.DeadLetters {
		fmt.Fprintf(w, "  dead letters of %s\t%s\n", s.ID, bytesText(s.MaxBytes))
	}
	return w.Flush()
}
