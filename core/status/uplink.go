package status

// Uplink describes the link that the sinks share.
type Uplink struct {
	Metered bool `json:"metered"`
	// Budget is nil without node.uplink.bytes_per_day.
	Budget *Budget `json:"budget,omitempty"`
}

// Budget describes the day's budget of the uplink.
type Budget struct {
	BytesPerDay  int64 `json:"bytes_per_day"`
	ReserveBytes int64 `json:"reserve_bytes"`
	// SpentBytes counts both directions, across restarts.
	SpentBytes    int64   `json:"spent_bytes"`
	RenewsSeconds float64 `json:"seconds_to_renewal"`
}
