package manual

import "testing"

// excused gives the reason for each block that is not tried, by its page and first line.
var excused = map[string]string{
	"docs/fleet.md: $ outfall fleet deploy -c operator.yaml --selector site=plant-7 bundle.yaml":                                  "needs a fleet, as tests/fleet has",
	"docs/fleet.md: $ outfall fleet status -c operator.yaml":                                                                      "needs a fleet, as tests/fleet has",
	"docs/metrics.md: scrape_configs:":                                                                                            "a file of Prometheus",
	"docs/operations.md: rule_files: [/usr/share/outfall/alerts.yaml]":                                                            "a file of Prometheus",
	"docs/sinks/remote_write.md: storage:":                                                                                        "a file of Prometheus; the soak runs one with it",
	"docs/migrating.md: # fluent-bit.yaml":                                                                                        "a file of Fluent Bit",
	"README.md: sudo apt install ./outfall_*_arm64.deb":                                                                           "needs systemd; TestFullService types it in a guest",
	"docs/operations.md: sudo install -D -m 644 -t /etc/systemd/system/outfall.service.d /usr/share/outfall/drop-ins/serial.conf": "needs systemd; TestFullService types it in a guest",
}

// keysOf gives the kind whose config a block is a piece of, where its page is not that kind's.
var keysOf = map[string]string{
	"docs/encoders.md: encoder:":                                         "sinks/file",
	"docs/templates.md: path: /data/{label.site}/{date}/{topic.2}.jsonl": "sinks/file",
}

func TestEveryExcuseHasItsBlock(t *testing.T) {
	exists := map[string]bool{}
	for _, p := range readPages(t) {
		for _, b := range p.blocks {
			exists[b.key()] = true
		}
	}
	for _, table := range []map[string]string{excused, keysOf} {
		for key := range table {
			if !exists[key] {
				t.Errorf("no block starts as %q", key)
			}
		}
	}
}
