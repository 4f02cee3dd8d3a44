package conf

// Given reports whether the user wrote a key of the struct that is being
// validated. It is for a key whose default depends on others, so from then on
// hashes count the key even if it is at its declared default.
func Given(r Report, key string) bool {
	decoding, ok := r.(report)
	if !ok {
		return false
	}
	path := Join(decoding.path, key)
	for i := len(decoding.settings) - 1; i >= 0 && within(decoding.settings[i].path, decoding.path); i-- {
		if s := &decoding.settings[i]; s.path == path {
			s.optional = true
			return true
		}
	}
	return false
}
