package deliver

// cutForMemory shortens the top piece while many sends are out, and reports
// whether it did. One that the destination may have seen keeps its bounds, and
// so does one whose bounds shape a file, or that goes as it lies in the log.
func (j *job) cutForMemory(p *piece) bool {
	if j.Port == nil || j.Traits.Local || j.Traits.Pinned || j.Traits.Forwards || p.uncertain {
		return false
	}
	events := p.Affordable(j.Settings.MaxInFlight)
	if events >= p.Len() {
		return false
	}
	j.cut(p, events)
	return true
}
