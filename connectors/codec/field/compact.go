package field

// AppendCompact adds the value as it was written, without the white space
// between its parts.
func (v Value) AppendCompact(dst []byte) []byte {
	data, from := v.raw, 0
	// Only strings that begin before some white space have to be told from what is around them.
	for i, space := 0, nextSpace(data, 0); space < len(data); space = nextSpace(data, i) {
		for i < space {
			if i++; data[i-1] == '"' {
				i = stringEnd(data, i)
			}
		}
		if i == space {
			dst, i = append(dst, data[from:i]...), skipSpace(data, i)
			from = i
		}
	}
	return append(dst, data[from:]...)
}

func nextSpace(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		w := word(data, i)
		if stops := (w - ones*'!') &^ w & highBits; stops != 0 {
			return i + firstMarked(stops)
		}
	}
	for i < len(data) && data[i] > ' ' {
		i++
	}
	return i
}
