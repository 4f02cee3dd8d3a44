package conformance

import (
	"fmt"
	"testing"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/core"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/tests/rig"
)

// Each network sink is put under all of the uplink's rules at once. One that did not use Env.Dial would spend nothing.
func TestSinksKeepToTheUplinksRules(t *testing.T) {
	for _, kind := range kinds.All().Sinks {
		fixture := sinkFixtures[kind.Name]
		if fixture.open == nil || kind.NewConfig().Traits().Local {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			s := newSinkTrial(t, kind.Name, fixture)
			nowhere := rig.Address(t)
			file := func(budget string) string {
				return fmt.Sprintf(`
node: {uplink: {bytes_per_day: %s}}
sources: [{id: in, kind: http, config: {listen: %s}}]
sinks:
  - {id: out, kind: %s, config: {interface: lo, rate_limit: {bytes_per_second: 500kB}, timeout: 1h, max_buffer_age: 5ms, %s}}
  - {id: above, kind: http_push, config: {priority: 1, metered: false, url: "http://%s"}}`,
					budget, s.address, kind.Name, s.destination.keys, nowhere)
			}
			s.node = startNode(t, s.dir, file("100B"), core.Options{})
			eventually(t, "the source runs", func() bool { return s.node.Stats().Sources[0].State == status.Running })
			s.publish(s.backlog())
			eventually(t, "the sink is blocked", func() bool { return s.status("out").State == status.Blocked })
			if got := s.status("out"); got.SentBytes > 0 || got.LagEvents != s.published {
				t.Fatalf("with no budget the sink is %+v", got)
			}
			s.node.reload(file("1GB"))
			s.settleEachOnce()
			if got, spent := s.status("out"), s.node.Stats().Uplink.Budget.SpentBytes; got.SentBytes == 0 || spent < int64(got.SentBytes) {
				t.Errorf("the sink sent %d bytes, and %d are spent", got.SentBytes, spent)
			}
		})
	}
}
