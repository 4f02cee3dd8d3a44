package columnar

import (
	"bytes"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	parquetencoding "github.com/parquet-go/parquet-go/encoding"
)

// weighed is a type whose dictionary gives as its size about the memory that it
// takes, so that a row group ends in time when values stop repeating. The
// library's own limit looks only between pages, however large their values are.
type weighed struct{ parquet.Type }

func (t weighed) NewDictionary(columnIndex, numValues int, data parquetencoding.Values) parquet.Dictionary {
	return weighedDictionary{t.Type.NewDictionary(columnIndex, numValues, data), t.Kind() == parquet.ByteArray}
}

type weighedDictionary struct {
	parquet.Dictionary
	isText bool
}

func (d weighedDictionary) Size() int64 {
	const copies, mapEntryBytes = 3, 48
	size := copies * d.Dictionary.Size()
	if d.isText {
		size += mapEntryBytes * int64(d.Len())
	}
	return size
}

func (d weighedDictionary) Type() parquet.Type {
	if t := d.Dictionary.Type(); d.isText || t.Kind() == parquet.Double {
		return ownBounds{t}
	}
	return d.Dictionary.Type()
}

// boundBytes is how much of a value goes into the statistics.
const boundBytes = 64

// ownBounds is a type of byte arrays or doubles, for which the library's
// statistics will not do.
type ownBounds struct{ parquet.Type }

func (t ownBounds) NewColumnBuffer(columnIndex, numValues int) parquet.ColumnBuffer {
	return ownBoundsBuffer{t.Type.NewColumnBuffer(columnIndex, numValues)}
}

type ownBoundsBuffer struct{ parquet.ColumnBuffer }

func (b ownBoundsBuffer) Page() parquet.Page { return ownBoundsPage{b.ColumnBuffer.Page()} }

type ownBoundsPage struct{ parquet.Page }

func (p ownBoundsPage) Bounds() (least, greatest parquet.Value, ok bool) {
	if p.Type().Kind() == parquet.Double {
		return doubleBounds(p.Page)
	}
	return shortBounds(p.Page)
}

// doubleBounds holds every number of the page, and is never NaN. In a page with a
// dictionary the library forgets the values before a NaN, and readers would skip them.
func doubleBounds(page parquet.Page) (least, greatest parquet.Value, ok bool) {
	if d := page.Dictionary(); d != nil && page.NumValues() > 0 {
		if values := d.Page().Data(); slices.ContainsFunc(values.Double(), math.IsNaN) {
			page = d.Page()
		}
	}
	if least, greatest, ok = page.Bounds(); ok && math.IsNaN(least.Double()) { // there is no number
		return parquet.DoubleValue(math.Inf(-1)), parquet.DoubleValue(math.Inf(1)), true
	}
	return least, greatest, ok
}

// shortBounds cuts them short. The library keeps each row group's least and greatest
// value whole, in memory and then in the footer, and with large values that is a
// quarter of the file.
func shortBounds(page parquet.Page) (least, greatest parquet.Value, ok bool) {
	if d := page.Dictionary(); d != nil && int64(d.Len()) < page.NumValues() {
		page = d.Page() // as true of the row group, and with fewer to compare
	}
	least, greatest, ok = page.Bounds()
	return parquet.ByteArrayValue(lowerBound(least.ByteArray())), parquet.ByteArrayValue(upperBound(greatest.ByteArray())), ok
}

// lowerBound and upperBound keep UTF-8 valid.
func lowerBound(value []byte) []byte {
	for n := boundBytes; n < len(value); n++ {
		if utf8.RuneStart(value[n]) {
			return value[:n]
		}
	}
	return value
}

func upperBound(value []byte) []byte {
	for n := boundBytes; n < len(value); n++ {
		// This character is greater than any that begins with a lesser byte.
		if last := string(utf8.MaxRune); utf8.RuneStart(value[n]) && value[n] < last[0] {
			return append(bytes.Clone(value[:n]), last...)
		}
	}
	return value
}
