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
	for _, line := range []string{clockLine(n.Clock), flashLine(n.Flash)} {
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
