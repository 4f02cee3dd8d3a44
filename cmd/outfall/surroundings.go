package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/streams"
)

// surroundings gives the lines of status about what the node runs on and under.
func surroundings(n *status.Node) string {
	var b strings.Builder
	for _, line := range []string{clockLine(n.Clock), uplinkLine(n.Uplink), flashLine(n.Flash), revisionLine(n.Revision), fleetLine(n.Fleet)} {
		if line != "" {
			b.WriteString(wrapped("", line))
		}
	}
	return b.String()
}

func clockLine(c streams.ClockStats) string {
	if c.Steps == 0 {
		return "clock: " + string(c.State)
	}
	direction := "forward"
	if c.StepSeconds < 0 {
		direction = "back"
	}
	return "clock: " + string(c.State) + ", set " + direction + " by " + spanText(math.Abs(c.StepSeconds)) + " in this boot"
}

// flashLine is in decimal units, as cards are rated.
func flashLine(f status.Flash) string {
	if f.BytesPerDay == nil {
		return ""
	}
	return fmt.Sprintf("flash: writes about %.1f GB a day", *f.BytesPerDay/1e9)
}

func uplinkLine(u status.Uplink) string {
	b := u.Budget
	if b == nil {
		return ""
	}
	line := fmt.Sprintf("uplink: %s of today's %s spent", bytesText(b.SpentBytes), bytesText(b.BytesPerDay))
	if b.ReserveBytes > 0 {
		line += ", of which the last " + bytesText(b.ReserveBytes) + " is reserved"
	}
	return line + "; it renews " + inTime(b.RenewsSeconds)
}

func revisionLine(r *status.Revision) string {
	if r == nil {
		return ""
	}
	return oneLine(strings.TrimSuffix(fmt.Sprintf("registry: revision %d, from %s: %s", r.Number, r.Origin, r.Note), ": "), 200)
}

func fleetLine(f *status.Fleet) string {
	if f == nil {
		return ""
	}
	line := fmt.Sprintf("fleet: %s, revision %d, %s", f.Bucket, f.Revision, f.State)
	if f.About != 0 {
		line += fmt.Sprint(" ", f.About)
	}
	return line
}
