package registry

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
)

// maxInterfaceBytes is Linux's limit on an interface's name.
const maxInterfaceBytes = 15

// fitUplink applies node.uplink to a sink whose keys have been decoded.
func (l *loader) fitUplink(s *Sink, config string) {
	given := func(key string) bool { return l.doc.At(config + "." + key).Given() }
	use := s.Config.Settings().LinkUse
	if s.Config.Traits().Local {
		for _, key := range []string{"interface", "rate_limit.bytes_per_second"} {
			if given(key) {
				l.doc.Error(CodeConflict, config+"."+key, fmt.Sprintf("a sink of kind %s uses no network", s.Kind), "remove "+key)
			}
		}
		return
	}
	if len(use.Interface) > maxInterfaceBytes || strings.ContainsFunc(use.Interface, func(r rune) bool { return r <= ' ' || r == '/' || r == ':' }) {
		l.doc.Error(conf.CodeInvalidValue, config+".interface", "this is not the name of a network interface", "give one as ip link shows it, such as wlan0")
	}
	if thrifty, ok := s.Config.(connectors.Economiser); ok && l.Node.Uplink.Metered && use.Metered {
		thrifty.Economise(given)
	}
}

// settleUplink checks node.uplink against the sinks, once they have their
// fingerprints. It gives what it adds to the config hash.
func (l *loader) settleUplink() (parts []string) {
	const reserve = "node.uplink.reserve"
	uplink, priorities := l.Node.Uplink, map[int]bool{}
	for i := range l.Sinks {
		s := &l.Sinks[i]
		if s.Config == nil || !l.doc.Decoded(item(sinks, i, "config")) || s.Config.Traits().Local || !s.Config.Settings().Metered {
			continue
		}
		if s.Enabled {
			priorities[s.Config.Settings().Priority] = true
		}
		if uplink.Metered {
			// Here a key that is set to its usual default differs from one that is left out.
			var given []bool
			for _, key := range []string{"max_buffer_age", "retry.initial_backoff", "retry.max_backoff", "compression", "keep_alive"} {
				given = append(given, l.doc.At(item(sinks, i, "config."+key)).Given())
			}
			s.Fingerprint = sha256.Sum256(fmt.Append(s.Fingerprint[:], given))
			parts = append(parts, fmt.Sprint("metered ", s.ID, given))
		}
	}
	switch {
	case !l.doc.Decoded("node.uplink"):
	case uplink.BytesPerDay == 0 && l.doc.At("node.uplink.bytes_per_day").Given():
		l.doc.Error(conf.CodeInvalidValue, "node.uplink.bytes_per_day", "bytes_per_day is zero", "remove it for no limit, or pause the sinks to send nothing")
	case uplink.Reserve == 0:
	case uplink.BytesPerDay == 0:
		l.doc.Error(CodeConflict, reserve, "reserve is given without bytes_per_day", "add bytes_per_day, of which the reserve is a part")
	case uplink.Reserve >= uplink.BytesPerDay:
		l.doc.Error(CodeConflict, reserve, "reserve is not below bytes_per_day", "lower it; it is a part of bytes_per_day")
	case len(priorities) == 1:
		l.doc.Warn(conf.CodeIgnoredKey, reserve, "every metered sink has the top priority, so all may spend the reserve", "give the sink that it is for a higher priority")
	}
	return parts
}
