package status

// Flash describes what the node writes to its disk.
type Flash struct{}
