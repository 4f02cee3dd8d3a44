package uplink

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// deviceFreshFor keeps a busy sink from asking the kernel before each send.
const deviceFreshFor = 100 * time.Millisecond

// device is a network interface that a sink is bound to.
type device struct {
	name string

	mu    sync.Mutex
	state deviceState
	asked time.Time
}

type deviceState struct {
	// lacks is what a sink waits for, or empty if the interface can be used.
	lacks string
	// index changes when an interface is made anew, as a modem's is, and sockets stay bound to the old one.
	index     int
	addresses []netip.Addr
}

// look gives a state that is no older than maxAge. A nil device is always there.
func (d *device) look(maxAge time.Duration) deviceState {
	if d == nil {
		return deviceState{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.asked) >= maxAge {
		d.state, d.asked = askKernel(d.name), time.Now()
	}
	return d.state
}

func askKernel(name string) (s deviceState) {
	lacking := func(why string) deviceState { return deviceState{lacks: "the interface " + name + ", which " + why} }
	all, err := net.Interfaces()
	if err != nil {
		return lacking("cannot be looked up: " + err.Error())
	}
	i := slices.IndexFunc(all, func(found net.Interface) bool { return found.Name == name })
	if i < 0 {
		return lacking("does not exist")
	}
	if all[i].Flags&net.FlagRunning == 0 {
		return lacking("is down")
	}
	addresses, err := all[i].Addrs()
	if err != nil {
		return lacking("cannot be looked up: " + err.Error())
	}
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			s.addresses = append(s.addresses, prefix.Addr())
		}
	}
	// An interface gives itself a link-local address before it has joined any network.
	if !slices.ContainsFunc(s.addresses, func(a netip.Addr) bool { return !a.IsLinkLocalUnicast() }) {
		return lacking("has no address")
	}
	s.index = all[i].Index
	return s
}
