package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/core/admin"
)

func (a *app) deadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dead",
		Short:   "List, replay or purge a sink's dead letters",
		Long:    "Dead letters are the events that a sink's destination refused. They stay until they are\nreplayed or purged.",
		Example: "  outfall dead list cloud",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("say what to do: outfall dead list|replay|purge SINK")}
		},
	}
	cmd.AddCommand(
		a.sinkCommand("list", "Print the dead letters, oldest first; --json gives each whole, on a line",
			"outfall dead list cloud --json > refused.jsonl", listDead),
		a.sinkCommand("replay", "Send the dead letters again, and wait; those refused again stay",
			"outfall dead replay cloud", replayDead),
		a.sinkCommand("purge", "Delete the dead letters for good", "outfall dead purge cloud", purgeDead),
	)
	return cmd
}

// sinkCall is one call to the running node about one sink.
type sinkCall struct {
	*cobra.Command
	client *admin.Client
	sink   string
	asJSON bool
}

func (a *app) sinkCommand(verb, short, example string, do func(sinkCall) error) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: verb + " SINK", Short: short, Example: "  " + example, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			return do(sinkCall{cmd, client, args[0], asJSON})
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

// report prints a call's result as JSON or as a sentence.
func report[T any](c sinkCall, result T, sentence string) error {
	if c.asJSON {
		return printJSON(c.OutOrStdout(), result)
	}
	_, err := fmt.Fprintln(c.OutOrStdout(), sentence)
	return err
}

func listDead(c sinkCall) error {
	lines, err := c.client.DeadLetters(c.Context(), c.sink)
	if err != nil {
		return err
	}
	defer func() { _ = lines.Close() }()
	if c.asJSON {
		return printEvents(c.Command, lines, appendShown)
	}
	var count uint64
	err = printEvents(c.Command, lines, func(dst, line []byte) []byte {
		count++
		return appendLetterText(dst, line)
	})
	if err == nil {
		_, err = fmt.Fprintln(c.OutOrStdout(), counted(count, "dead letter"))
	}
	return err
}

// appendLetterText turns the JSON of a dead letter into a line that says what
// became of it, and one with the start of its payload.
func appendLetterText(dst, line []byte) []byte {
	const width = 200
	var id, setAside, class, reason, payload []byte
	for key, value := range field.Of(line).Members() {
		switch string(key) {
		case "id":
			id = value.Text(nil)
		case "set_aside":
			setAside, _ = splitTime(value)
		case "class":
			class = value.Text(nil)
		case "reason":
			reason = value.Text(nil)
		case "payload":
			payload = value.Raw()
		case "text":
			payload = value.Text(nil)
		case "payload_base64":
			size := base64.RawStdEncoding.DecodedLen(len(bytes.TrimRight(value.Text(nil), "=")))
			payload = []byte("(" + counted(uint64(size), "byte") + ")")
		}
	}
	dst = append(append(append(append(dst, id...), "  "...), setAside...), "Z  "...)
	dst = appendOneLine(append(append(dst, class...), ": "...), reason, width)
	return appendOneLine(append(dst, "\n    "...), payload, width)
}

func replayDead(c sinkCall) error {
	result, err := c.client.Replay(c.Context(), c.sink)
	if err == nil {
		err = report(c, result, "delivered "+counted(result.Delivered, "dead letter"))
	}
	if err == nil && result.Refused > 0 {
		err = fmt.Errorf("%s refused again; see 'outfall dead list %s'", counted(result.Refused, "event"), c.sink)
	}
	return err
}

func purgeDead(c sinkCall) error {
	result, err := c.client.Purge(c.Context(), c.sink)
	if err != nil {
		return err
	}
	return report(c, result, "purged "+counted(result.Purged, "dead letter"))
}
