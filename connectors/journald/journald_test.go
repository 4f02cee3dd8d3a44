package journald

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/internal/sinktest"
	"github.com/outfall/outfall/policy"
)

func TestEntries(t *testing.T) {
	const at, stamp = `{"__CURSOR":"c","__REALTIME_TIMESTAMP":"1000001",`, `"timestamp":"1970-01-01T00:00:01.000001000Z"}`
	var c converter
	for entry, want := range map[string]string{
		at + `"MESSAGE":"a\nb","PRIORITY":"3","SYSLOG_FACILITY":"4","_PID":"7","_SYSTEMD_UNIT":"ssh.service","SYSLOG_IDENTIFIER":"sshd","X":["1","2"]}`: `ssh.service {"message":"a\nb","proc_id":"7","unit":"ssh.service","app_name":"sshd","X":["1","2"],"facility":"auth","severity":"err",` + stamp,

		at + `"MESSAGE":[27,91,109],"SYSLOG_IDENTIFIER":"x"}`:  `x {"message":"\u001b[m","app_name":"x",` + stamp,
		at + `"MESSAGE":[255],"PRIORITY":"9"}`:                 `journal {"MESSAGE":[255],"PRIORITY":"9",` + stamp,
		at + `"MESSAGE":["65","66"],"SYSLOG_FACILITY":"DHCP"}`: `journal {"MESSAGE":["65","66"],"SYSLOG_FACILITY":"DHCP",` + stamp,
		at + `"SYSLOG_FACILITY":"3"}`:                          `journal {"facility":"daemon",` + stamp,
		`-- No entries --`:                                     `journal -- No entries --`,
	} {
		if e := c.convert([]byte(entry), false); fmt.Sprintf("%s %s", e.Topic, e.Payload) != want {
			t.Errorf("%s gave\n%s %s; want\n%s", entry, e.Topic, e.Payload, want)
		}
	}
}

func TestMissingProgramNeedsAnOperator(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	var config Config
	if finding := config.Check(t.Context(), sinktest.Env()); finding.Cause != connectors.CauseMissing {
		t.Errorf("the check gave %+v", finding)
	}
	err := (&source{config: &config}).follow(t.Context())
	if err == nil || policy.Classify(err).Class != policy.Blocked || !strings.Contains(err.Error(), "journalctl") {
		t.Errorf("the run gave %v", err)
	}
}

func TestPatternsChooseAsJournalctlDoes(t *testing.T) {
	p := patternsOf([]string{"plc-*", "ssh", `a\x2d[!0].mount`, "line.slice"})
	for entry, want := range map[string]bool{
		`"_SYSTEMD_UNIT":"plc-7.service"`:                           true,
		`"_SYSTEMD_UNIT":"ssh.service"`:                             true,
		`"_SYSTEMD_UNIT":"a\\x2d1.mount"`:                           true,
		`"_SYSTEMD_UNIT":"a\\x2d0.mount"`:                           false,
		`"_SYSTEMD_UNIT":"b.service","_SYSTEMD_SLICE":"line.slice"`: true,
		`"UNIT":"plc-7.service","_PID":"1"`:                         true,
		`"UNIT":"plc-7.service","_PID":"900"`:                       false,
		`"COREDUMP_UNIT":"plc-7.service","_UID":"0"`:                true,
		`"MESSAGE":"plc-7"`:                                         false,
	} {
		if p.take([]byte("{"+entry+"}"), false) != want {
			t.Errorf("%s is taken: %t", entry, !want)
		}
	}
}
