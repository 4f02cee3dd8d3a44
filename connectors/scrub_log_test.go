package connectors

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/outfall/outfall/connectors/conf"
)

func TestAConnectorsLogHoldsNoSecret(t *testing.T) {
	config := &struct {
		Password conf.Secret `key:"password"`
	}{conf.NewSecret("open-sesame")}
	var out strings.Builder
	log := ScrubLog(slog.New(slog.NewJSONHandler(&out, nil)), config).With("peer", "open-sesame@host").WithGroup("reply")
	log.Warn("refused", "error", errors.New("open-sesame is wrong"), "filters", []string{"a", "b"}, slog.Group("sent", "as", "open-sesame"), "n", 3)
	const want = `"peer":"[redacted]@host","reply":{"error":"[redacted] is wrong","filters":["a","b"],"sent":"[as=[redacted]]","n":3}}`
	if !strings.Contains(out.String(), want) {
		t.Error(out.String())
	}
}
