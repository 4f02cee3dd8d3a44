package status

// Flash describes what the node writes to its disk.
type Flash struct {
	// WrittenBytes is what this process has made the disk write: its pages as the
	// kernel counts them, and an allowance for the file system's journal.
	WrittenBytes uint64 `json:"written_bytes"`
	// BytesPerDay is the rate of the last hour or two, or nil just after a start.
	BytesPerDay *float64 `json:"bytes_per_day"`
}
