package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/core/admin"
)

// defaultLast is what tail shows if it has neither a start nor new events to wait for.
const defaultLast = 10

func (a *app) tailCommand() *cobra.Command {
	var ask admin.Tail
	var asJSON, noFollow bool
	cmd := &cobra.Command{
		Use:   "tail STREAM",
		Short: "Print a stream's events",
		Long: "Print a stream's events as they arrive: offset, time, topic, attributes and payload. Tail holds\n" +
			"nothing back, and says so if events left the stream before it could show them.\n\n" + placeHelp,
		Example: "  outfall tail telemetry\n  outfall tail telemetry --from 15m --no-follow --json\n  outfall tail telemetry --from 123456 --count 3",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			if ask.Follow = !noFollow; noFollow && !cmd.Flags().Changed("from") && !cmd.Flags().Changed("last") {
				ask.Last = defaultLast
				if ask.Count > 0 {
					ask.Last = ask.Count
				}
			}
			lines, err := client.Tail(cmd.Context(), args[0], ask)
			if err != nil {
				return err
			}
			defer func() { _ = lines.Close() }()
			if asJSON {
				return printEvents(cmd, lines, appendShown)
			}
			return printEvents(cmd, lines, appendEventText)
		},
	}
	flags := cmd.Flags()
	flags.Var(&ask.From, "from", "start at this `PLACE` and not with the next event")
	flags.Uint64VarP(&ask.Last, "last", "n", 0, "start with the last `N` events")
	flags.Uint64Var(&ask.Count, "count", 0, "exit after `N` events")
	flags.BoolVar(&noFollow, "no-follow", false, "exit at the stream's end; by itself it shows the last 10 events")
	jsonFlag(cmd, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("from", "last")
	return cmd
}

// printEvents prints each of the node's lines as format appends it.
func printEvents(cmd *cobra.Command, lines io.Reader, format func(dst, line []byte) []byte) error {
	const bufferBytes = 64 << 10
	in, out := bufio.NewReaderSize(lines, bufferBytes), bufio.NewWriterSize(cmd.OutOrStdout(), bufferBytes)
	var long, shown []byte
	for {
		line, err := in.ReadSlice('\n')
		for long = long[:0]; errors.Is(err, bufio.ErrBufferFull); {
			long = append(long, line...)
			line, err = in.ReadSlice('\n')
		}
		if len(long) > 0 {
			long = append(long, line...)
			line = long
		}
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil {
			return errors.Join(out.Flush(), fmt.Errorf("the node broke off; it has stopped, or cannot read its log: %w", err))
		}
		if events, ok := admin.Skipped(line); ok {
			err = out.Flush()
			cmd.PrintErrf("skipped %s that the stream no longer has\n", counted(events, "event"))
		} else {
			shown = append(format(shown[:0], line[:len(line)-1]), '\n')
			if _, err = out.Write(shown); err == nil && in.Buffered() == 0 {
				err = out.Flush()
			}
		}
		if err != nil {
			return err
		}
	}
}

// appendEventText turns the JSON of an admin.Event into its fields, with spaces between.
func appendEventText(dst, line []byte) []byte {
	for key, value := range field.Of(line).Members() {
		switch string(key) {
		case "id":
			_, offset, _ := bytes.Cut(value.Text(nil), []byte("-"))
			dst = append(dst, offset...)
		case "time":
			seconds, fraction := splitTime(value)
			fraction = fraction[:min(3, len(fraction))]
			dst = append(append(append(append(dst, ' '), seconds...), '.'), fraction...)
			dst = append(dst, "000Z"[len(fraction):]...)
		case "attributes":
			for name, value := range value.Members() {
				dst = append(appendShown(append(dst, ' '), name), '=')
				dst = strconv.AppendQuote(dst, string(value.Text(nil)))
			}
		case "payload":
			dst = appendShown(append(dst, ' '), value.Raw())
		case "payload_base64":
			dst = value.AppendText(append(dst, " base64:"...))
		default:
			dst = appendShown(append(dst, ' '), value.Text(nil))
		}
	}
	return dst
}

// splitTime takes one of the node's times apart, which are in UTC.
func splitTime(v field.Value) (seconds, fraction []byte) {
	seconds, fraction, _ = bytes.Cut(bytes.TrimSuffix(v.Text(nil), []byte("Z")), []byte("."))
	return seconds, fraction
}
