package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/outfall/outfall/tests/rig"
)

// table is one scenario's result. A row's ratio is to the last row.
type table struct {
	method  string
	columns []column
	rows    []row
}

type column struct {
	title    string
	decimals int
	// compared columns have a ratio.
	compared bool
}

// row makes one run, from nothing, and gives a figure for each column.
type row struct {
	label string
	run   func(rig.T) []float64
}

// harnessCPU is the column that says whether a row can be believed.
var harnessCPU = column{title: "Harness CPU %"}

func (s scenario) markdown(b *bench) (string, error) {
	tb := s.table(b)
	text := tb.method + "\n"
	if len(tb.rows) == 0 {
		return text, nil
	}
	medians, err := tb.measure(b)
	if err != nil {
		return text + "\n**Failed.**\n", fmt.Errorf("%s: %w", s.name, err)
	}
	cells := func(label string, cell func(int, column) string) []string {
		line := []string{label}
		for i, c := range tb.columns {
			line = append(line, cell(i, c))
		}
		return line
	}
	text += tableHead(1, cells("", func(_ int, c column) string { return c.title })...)
	for r, row := range tb.rows {
		text += tableRow(cells(row.label, func(i int, c column) string { return format(medians[r][i], c.decimals) })...)
	}
	last := len(tb.rows) - 1
	for r, row := range tb.rows[:last] {
		if !slices.ContainsFunc(tb.columns, func(c column) bool { return c.compared }) {
			break
		}
		text += tableRow(cells("**"+row.label+" ÷ "+tb.rows[last].label+"**", func(i int, c column) string {
			if !c.compared {
				return ""
			}
			return fmt.Sprintf("**%.2f×**", medians[r][i]/medians[last][i])
		})...)
	}
	if i := slices.Index(tb.columns, harnessCPU); i >= 0 {
		for r, row := range tb.rows {
			if medians[r][i] > 90 {
				text += fmt.Sprintf("\nThe harness had little time to spare in the row %q, so its rate is a lower bound.\n", row.label)
			}
		}
	}
	return text, nil
}

// measure runs the rows in turn, so that a change in the machine's speed
// affects all of them alike.
func (tb table) measure(b *bench) ([][]float64, error) {
	runs := make([][][]float64, len(tb.rows))
	for range b.runs {
		for r, row := range tb.rows {
			figures := make(chan []float64, 1)
			err := b.try(b.limit, func(t rig.T) {
				b.useCores(t, b.cores)
				figures <- row.run(t)
			})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", row.label, err)
			}
			runs[r] = append(runs[r], <-figures)
		}
	}
	medians := make([][]float64, len(tb.rows))
	for r := range tb.rows {
		for i := range tb.columns {
			var figures []float64
			for _, run := range runs[r] {
				figures = append(figures, run[i])
			}
			medians[r] = append(medians[r], middle(figures))
		}
	}
	return medians, nil
}

func format(figure float64, decimals int) string {
	if decimals == 0 {
		return humanize.Comma(int64(math.Round(figure)))
	}
	return strconv.FormatFloat(figure, 'f', decimals, 64)
}
