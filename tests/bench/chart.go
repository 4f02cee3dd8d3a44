package main

import (
	"fmt"
	"strings"
)

// The chart has a card of its own in either scheme, since a page's theme may
// differ from the system's, which is all that an image can ask for.
const chartStyle = `<style>
text{font:14px -apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.card{fill:#fff;stroke:#d0d7de}.title{font-weight:600}.note{fill:#59636e;font-size:12px}.own{fill:#0969da}.peer{fill:#8c959f}
@media (prefers-color-scheme:dark){text{fill:#f0f6fc}.card{fill:#0d1117;stroke:#3d444d}.note{fill:#9198a1}.own{fill:#4493f8}.peer{fill:#656c76}}
</style>`

type bar struct {
	label  string
	figure float64
}

// panel is bars on one scale, of which the last is the peer's.
type panel struct {
	title, note string
	bars        []bar
}

func (r *results) panels() (panels []panel) {
	row := func(path string) (result, bool) {
		row, ok := r.find(headlineGroup, path, ordinary.name)
		return row, ok && row.Failure == ""
	}
	for _, p := range [][2]string{{bulkPath, "Bulk, one core"}, {singlePath, "One event a request, one core"}, {twoCoresPath, "Bulk, two cores shared with the load"}} {
		if row, ok := row(p[0]); ok {
			panels = append(panels, panel{p[1] + ": " + format(row.rateRatio(), 1) + "×", "events a second; more is better",
				[]bar{{"Outfall", row.Own.rate()}, {row.Baseline, row.Other.rate()}}})
		}
	}
	if full, ok := row(bulkPath); ok {
		bars := []bar{{"Outfall", full.Own.PeakMiB}}
		if slim, ok := row(slimPath); ok {
			bars = append(bars, bar{"slim build", slim.Own.PeakMiB})
		}
		panels = append(panels, panel{"Peak memory in bulk", "MiB; less is better", append(bars, bar{full.Baseline, full.Other.PeakMiB})})
	}
	return panels
}

// chart draws the headline as SVG, or gives nil if it was not run.
func (r *results) chart() []byte {
	const margin, panelWidth, panelHeight, labelWidth, barWidth, pitch = 20, 380, 118, 76, 200, 26
	panels := r.panels()
	if len(panels) == 0 {
		return nil
	}
	var body, summary strings.Builder
	for i, p := range panels {
		x, y := margin+i%2*panelWidth, margin+i/2*panelHeight
		fmt.Fprintf(&body, `<text class="title" x="%d" y="%d">%s</text><text class="note" x="%[1]d" y="%[4]d">%s</text>`+"\n", x, y+14, p.title, y+31, p.note)
		fmt.Fprintf(&summary, "%s.", p.title)
		longest := 0.0
		for _, b := range p.bars {
			longest = max(longest, b.figure)
		}
		for n, b := range p.bars {
			top, length, class := y+42+n*pitch, barWidth*b.figure/longest, "own"
			if n == len(p.bars)-1 {
				class = "peer"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d">%s</text><rect class="%s" x="%d" y="%d" width="%.1f" height="20" rx="2"/><text x="%.1f" y="%[2]d">%[9]s</text>`+"\n",
				x, top+15, b.label, class, x+labelWidth, top, length, float64(x+labelWidth+8)+length, rounded(b.figure))
			fmt.Fprintf(&summary, " %s %s.", b.label, rounded(b.figure))
		}
		summary.WriteString("\n")
	}
	width, height := 2*margin+2*panelWidth, 2*margin+(len(panels)+1)/2*panelHeight+24
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Outfall beside vlagent, HTTP in and HTTP out</title>
<desc>%[3]s</desc>
%[4]s
<rect class="card" x=".5" y=".5" width="%[5]d" height="%[6]d" rx="6"/>
%[7]s<text class="note" x="%[8]d" y="%[9]d">HTTP in and HTTP out. Outfall acknowledges after the fsync, and vlagent from memory.</text>
</svg>
`, width, height, &summary, chartStyle, width-1, height-1, &body, margin, height-14)
}
