package conf_test

import (
	"strings"
	"testing"

	"github.com/outfall/outfall/connectors/conf"
)

func TestAURLsCredentialIsHiddenInEveryForm(t *testing.T) {
	key := conf.Declare(new(struct {
		URL conf.URL `key:"url"`
	})).Keys[0]
	for user, want := range map[string]string{
		"hunter2": "[redacted]", "hunter2:": "[redacted]:", "me:hunter2": "me:[redacted]", ":hunter2": ":[redacted]",
		"me@a.test:hun@ter:2": "me@a.test:[redacted]", "me:hunter2:": "me:[redacted]",
	} {
		text := "https://" + user + "@a.test:1/x@y"
		if got := key.Redact(text); got != "https://"+want+"@a.test:1/x@y" {
			t.Errorf("%s is exported as %s", text, got)
		}
		var u conf.URL
		if err := u.UnmarshalText([]byte(text)); err != nil || strings.Contains(u.String(), "hun") {
			t.Errorf("%s prints as %s: %v", text, u, err)
		}
	}
}
