package columnar

import (
	"hash/fnv"
	"slices"

	"github.com/parquet-go/parquet-go"
	parquetencoding "github.com/parquet-go/parquet-go/encoding"

	"github.com/outfall/outfall/connectors/internal/receipt"
)

// group keeps its fields in order, where parquet.Group sorts them by name.
type group struct {
	parquet.Group
	fields []parquet.Field
}

func (g group) Fields() []parquet.Field { return g.fields }

func groupOf(columns []*column, described []receipt.Column) group {
	g := group{Group: parquet.Group{}}
	for i, c := range columns {
		g.Group[c.Name] = c.node(described[i])
		g.fields = append(g.fields, parquet.Group{c.Name: g.Group[c.Name]}.Fields()[0])
	}
	return g
}

// node gives the column as a file's schema has it.
func (c *column) node(described receipt.Column) parquet.Node {
	var n parquet.Node
	switch c.Kind {
	case kindStruct:
		n = groupOf(c.Fields, described.Fields)
	case kindList:
		n = parquet.List(c.Fields[0].node(described.Fields[0]))
	case kindBoolean:
		n = parquet.Leaf(parquet.BooleanType)
	case kindInt32:
		n = parquet.Leaf(parquet.Int32Type)
	case kindInt64:
		n = parquet.Leaf(parquet.Int64Type)
	case kindDecimal:
		n = parquet.Decimal(0, 20, parquet.FixedLenByteArrayType(decimalBytes))
	case kindDouble:
		n = parquet.Leaf(ownBounds{parquet.DoubleType})
	case kindInstant, kindLocalTime:
		n = parquet.TimestampAdjusted(parquet.Microsecond, c.Kind == kindInstant)
	case kindString, kindJSON:
		n = parquet.Leaf(ownBounds{parquet.String().Type()})
	case kindBinary:
		n = parquet.Leaf(ownBounds{parquet.ByteArrayType})
	}
	if n.Leaf() {
		n = parquet.Encoded(parquet.Leaf(weighed{n.Type()}), c.encoding())
	}
	return parquet.FieldID(parquet.Optional(n), int(described.ID))
}

// encoding picks what suits the values at hand, which are the first of the file.
func (c *column) encoding() parquetencoding.Encoding {
	switch {
	case c.Kind == kindBoolean || c.Kind == kindDecimal:
		return &parquet.Plain
	case c.Own && c.Name == "_id":
		return &parquet.DeltaByteArray
	case c.repeats():
		return &parquet.RLEDictionary
	case c.Kind == kindDouble:
		return &parquet.Plain
	case c.Kind >= kindString:
		return &parquet.DeltaLengthByteArray
	}
	return &parquet.DeltaBinaryPacked
}

// repeats reports whether the first values are mostly repeats.
func (c *column) repeats() bool {
	const sampled, longValue = 2048, 1 << 10
	if len(c.text) > longValue*len(c.words) { // the compression finds those, with fewer copies
		return false
	}
	sample := slices.Clone(c.words[:min(len(c.words), sampled)])
	if c.Kind >= kindString {
		h := fnv.New64a()
		for i := range sample {
			h.Reset()
			h.Write(c.bytes(i))
			sample[i] = h.Sum64()
		}
	}
	slices.Sort(sample)
	return 2*len(slices.Compact(sample)) < len(sample)
}
