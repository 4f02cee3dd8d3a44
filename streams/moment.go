package streams

import "github.com/outfall/outfall/policy"

// Moment reads the machine's clocks, for what must go by the calendar.
func (st *Store) Moment() policy.Moment {
	now := st.clock.read()
	if st.clock.known.Load().last().Wrong || now.Wall < FirstRelease.UnixNano() {
		return policy.Moment{Boot: now.Boot, Uptime: now.Uptime}
	}
	return policy.Moment{Boot: now.Boot, Uptime: now.Uptime, Wall: now.Wall, Synchronised: now.Synchronised}
}
