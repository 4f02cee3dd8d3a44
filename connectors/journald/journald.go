// Package journald is the journald source: it reads the system's journal
// through journalctl, which knows every version of the journal's files.
//
// Each batch is stored with the cursor of its last entry, so a restart neither
// loses nor repeats an entry that the journal still holds.
package journald

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

// SourceKind declares the journald source.
var SourceKind = connectors.SourceKind{
	Name:      "journald",
	Summary:   "Reads the systemd journal.",
	NewConfig: func() connectors.SourceConfig { return new(Config) },
}

// Config holds the keys of the journald source.
type Config struct {
	Units     []string  `key:"units" doc:"The units whose entries are read; patterns such as getty@* work. The default is the whole journal."`
	Directory conf.Path `key:"directory" doc:"A folder of journal files to read in place of the system's."`
	StartFrom string    `key:"start_from" enum:"earliest,latest" doc:"Where to start while no cursor is stored."`
	Follow    bool      `key:"follow" doc:"Wait for new entries. Otherwise the source ends after the last."`
}

// SetDefaults reads all that the journal holds, and then follows it.
func (c *Config) SetDefaults() { c.StartFrom, c.Follow = "earliest", true }

// Validate refuses what cannot be an argument.
func (c *Config) Validate(r conf.Report) {
	for i, unit := range c.Units {
		if unit == "" || strings.ContainsFunc(unit, func(r rune) bool { return r <= ' ' }) {
			r.Error(fmt.Sprint("units.", i), fmt.Sprintf("%q is not the name of a unit", unit), "write one like ssh.service, and several as a list")
		}
	}
}

// Traits says whether the source ends.
func (c *Config) Traits() connectors.SourceTraits { return connectors.SourceTraits{Finite: !c.Follow} }

// StopFollowing makes the source end after the last entry.
func (c *Config) StopFollowing() { c.Follow = false }

// NewSource makes the source.
func (c *Config) NewSource(env connectors.Env) (connectors.Source, error) {
	return &source{config: c, env: env, units: patternsOf(c.Units)}, nil
}

// Check reads the latest entry.
func (c *Config) Check(ctx context.Context, _ connectors.Env) connectors.Finding {
	switch cursor, err := c.latest(ctx); {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, os.ErrNotExist):
		return connectors.Fail(connectors.CauseMissing, err.Error())
	case err != nil:
		return connectors.Diagnose(err)
	case cursor == "":
		return connectors.Doubt("journalctl runs, and shows no entry; " + groupHint)
	}
	return connectors.Pass("journalctl reads the journal")
}

const groupHint = "to read the system's journal, the node's user must be in the group systemd-journal"

// command prepares journalctl. Each value shares an argument with its option,
// so none can become an option itself.
func (c *Config) command(ctx context.Context, args ...string) (*exec.Cmd, *complaint) {
	// Without --merge, following shows only this boot, even after a cursor in an earlier one.
	args = append(args, "--merge", "--output=json", "--no-pager")
	if c.Directory != "" {
		args = append(args, "--directory="+string(c.Directory))
	}
	cmd, said := exec.CommandContext(ctx, "journalctl", args...), new(complaint)
	cmd.Env, cmd.Stderr = append(os.Environ(), "LC_ALL=C", "SYSTEMD_COLORS=0"), said
	return cmd, said
}

// latest gives the cursor of the journal's last entry, or nothing if it has none.
func (c *Config) latest(ctx context.Context) (cursor string, err error) {
	cmd, said := c.command(ctx, "--lines=1", "--output-fields=PRIORITY")
	entry, err := cmd.Output()
	if err != nil {
		return "", said.explain(err)
	}
	return string(field.NewPath("__CURSOR").Get(field.Of(entry)).Text(nil)), nil
}

// complaint is the start of what journalctl wrote to its standard error.
type complaint struct{ text []byte }

const maxComplaintBytes = 500

func (c *complaint) Write(p []byte) (int, error) {
	c.text = append(c.text, p[:min(len(p), maxComplaintBytes-len(c.text))]...)
	return len(p), nil
}

// explain gives a class to journalctl's failure.
func (c *complaint) explain(err error) error {
	said := strings.Join(strings.Fields(string(c.text)), " ")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return policy.Fail(policy.Blocked, err)
	case bytes.Contains(c.text, []byte("insufficient permissions")), bytes.Contains(c.text, []byte("Permission denied")):
		return policy.Fail(policy.Blocked, fmt.Errorf("journalctl: %w; %s", os.ErrPermission, groupHint))
	case bytes.Contains(c.text, []byte("No such file")):
		return policy.Fail(policy.Blocked, connectors.Reword(os.ErrNotExist, "journalctl: "+said))
	}
	return fmt.Errorf("journalctl: %w: %s", err, said)
}
