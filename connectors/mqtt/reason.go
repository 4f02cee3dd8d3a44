package mqtt

import (
	"fmt"

	"github.com/outfall/outfall/policy"
)

// The reason codes of MQTT 5 that the code refers to.
const (
	firstFailure       = 0x80
	unsupportedVersion = 0x84
	badClientID        = 0x85
	badCredentials     = 0x86
	notAuthorized      = 0x87
	serverUnavailable  = 0x88
	banned             = 0x8A
)

// meaning gives a reason code's words and class.
func meaning(code byte) (string, policy.Class) {
	switch code {
	case 0x81, 0x82, 0x91, 0x94:
		return "it saw a protocol error", policy.Passing
	case unsupportedVersion:
		return "it does not speak this version of MQTT", policy.Blocked
	case badClientID:
		// Mosquitto has no other code in that version for one above its max_keepalive.
		return "it does not take this client_id or, in MQTT 3.1.1, so long a keep_alive", policy.Blocked
	case badCredentials:
		return "wrong username or password", policy.Blocked
	case notAuthorized:
		return "not authorized; check the username, the password and what that user may do", policy.Blocked
	case serverUnavailable, 0x89, 0x8B:
		return "it is busy or shutting down", policy.Passing
	case banned:
		return "this client is banned", policy.Blocked
	case 0x8C:
		return "it wants another way of authentication", policy.Blocked
	case 0x8D:
		return "it heard nothing for too long", policy.Passing
	case 0x8E:
		return "another client has connected with the same client_id", policy.Passing
	case 0x8F, 0x9E, 0xA2:
		return "it does not take a filter of this form", policy.Blocked
	case 0x90:
		return "it does not take this topic", policy.Refused
	case 0x93, 0x96, 0x97, 0x9F:
		return "a quota or rate was exceeded", policy.Passing
	case 0x95:
		return "the message is too large", policy.TooLarge
	case 0x98:
		return "its operator ended the connection", policy.Passing
	case 0xA0:
		return "the connection has lasted as long as it allows", policy.Passing
	case 0x83:
		return "it cannot process this, for a reason of its own", policy.Passing
	case 0x99:
		return "it does not take this payload", policy.Refused
	case 0x9A:
		return "it does not retain messages", policy.Blocked
	case 0x9B:
		return "it does not offer this QoS", policy.Blocked
	case 0x9C, 0x9D:
		return "it wants clients to use another server", policy.Blocked
	}
	return "no cause given", policy.Passing
}

// refusal is a broker's no.
type refusal struct {
	code byte
	text string
}

func (r *refusal) Error() string { return r.text }

// refuse gives the classified error for a reason code. detail is the broker's own words.
func refuse(what string, code byte, detail string) error {
	words, class := meaning(code)
	text := fmt.Sprintf("the broker refused %s: %s (0x%02X)", what, words, code)
	if detail != "" {
		text += fmt.Sprintf(": %.200q", detail)
	}
	if what == "the connection" && class != policy.Passing {
		class = policy.Blocked // whatever it objects to, it is no event
	}
	return policy.Fail(class, &refusal{code, text})
}
