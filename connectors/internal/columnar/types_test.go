package columnar

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go"
)

// A reader skips a row group or a page by its bounds, so wrong ones hide rows.
func TestNaNNeverSpoilsTheBounds(t *testing.T) {
	const nan = `"NaN"`
	fives, nans := slices.Repeat([]string{"5.5"}, 30), slices.Repeat([]string{nan}, 8)
	for name, c := range map[string]struct {
		values          []string
		least, greatest float64
	}{
		"first":       {slices.Concat(nans, fives, []string{"1.5", "9.5"}), 1.5, 9.5},
		"between":     {slices.Concat([]string{"1.5", "9.5"}, fives, nans, fives), 1.5, 9.5},
		"last":        {slices.Concat([]string{"1.5", "9.5"}, fives, nans), 1.5, 9.5},
		"no repeats":  {[]string{nan, "1.5", nan, "9.5", "5.5"}, 1.5, 9.5},
		"alone":       {nans[:1], math.Inf(-1), math.Inf(1)},
		"only itself": {nans, math.Inf(-1), math.Inf(1)},
	} {
		l, payloads := newLake(), []string{"{}"}
		l.Schema = map[string]Declared{"v": {"double"}}
		for _, value := range c.values {
			payloads = append(payloads, fmt.Sprintf(`{"v":%s}`, value))
		}
		l.send(t, objects(payloads...)...)
		file, err := parquet.OpenFile(bytes.NewReader(l.content[l.files[0].Name]), l.files[0].Size)
		must(t, err)
		leaf, _ := file.Schema().Lookup("v")
		chunk := file.RowGroups()[0].ColumnChunks()[leaf.ColumnIndex].(*parquet.FileColumnChunk)
		pages, err := chunk.ColumnIndex()
		must(t, err)
		least, greatest, _ := chunk.Bounds()
		got := []float64{least.Double(), greatest.Double(), pages.MinValue(0).Double(), pages.MaxValue(0).Double()}
		if !slices.Equal(got, []float64{c.least, c.greatest, c.least, c.greatest}) {
			t.Errorf("%s: the bounds of the row group and of its page are %v", name, got)
		}
	}
}
