package conf

import (
	"net"
	"strconv"
	"strings"
)

// HostOf gives the host of an address to connect to. ok is false unless that is
// host:port, with no scheme and no user.
func HostOf(address string) (host string, ok bool) {
	host, port, _ := net.SplitHostPort(address) // both are empty after an error
	number, err := strconv.ParseUint(port, 10, 16)
	return host, err == nil && number > 0 && host != "" && !strings.ContainsAny(host, "/@ ")
}
