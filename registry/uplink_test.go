package registry_test

import (
	"testing"
	"time"

	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/registry"
)

func withUplink(uplink, sinkKeys string) string {
	return "node: {uplink: {" + uplink + "}}\n" + oneSource + "sinks: [{id: out, kind: http_push, config: {url: 'https://example.com', " + sinkKeys + "}}]\n"
}

func TestUplinkKeysThatCannotHold(t *testing.T) {
	for text, want := range map[string]string{
		withUplink("bytes_per_day: 0", ""):                   "error invalid_value 1",
		withUplink("reserve: 1MB", ""):                       "error conflict 1",
		withUplink("bytes_per_day: 1MB, reserve: 1MB", ""):   "error conflict 1",
		withUplink("bytes_per_day: 2MB, reserve: 1MB", ""):   "warning ignored_key 1",
		withUplink("", "interface: eth0:1"):                  "error invalid_value 3",
		withUplink("", "interface: a-name-past-the-limit"):   "error invalid_value 3",
		withUplink("", "rate_limit: {bytes_per_second: 0}"):  "error invalid_value 3",
		withUplink("", "rate_limit: {events_per_second: 0}"): "error invalid_value 3",
	} {
		if got := summary(problems(t, text, registry.Options{})); got != want {
			t.Errorf("%sgives %q, want %q", text, got, want)
		}
	}
}

func TestMeteredChangesOnlyDefaults(t *testing.T) {
	seen := map[[32]byte]bool{}
	for text, want := range map[string]policy.BufferAge{
		withUplink("", ""):                                  policy.SendAtOnce,
		withUplink("metered: true", ""):                     policy.BufferAge(time.Minute),
		withUplink("metered: true", "max_buffer_age: none"): policy.SendAtOnce,
		withUplink("metered: true", "metered: false"):       policy.SendAtOnce,
	} {
		sink := load(t, text, registry.Overrides{}).Sinks[0]
		if got := sink.Config.Settings().MaxBufferAge; got != want || seen[sink.Fingerprint] {
			t.Errorf("%sgives the age %v; a reload would miss the change: %v", text, got, seen[sink.Fingerprint])
		}
		seen[sink.Fingerprint] = true
	}
}
