package mqtt

import "testing"

func TestEachRefusalThatAPublisherCanMeetHasWords(t *testing.T) {
	unspecified, _ := meaning(firstFailure)
	for code := byte(firstFailure + 1); code <= 0xA0; code++ {
		if words, _ := meaning(code); words == unspecified && code != 0x92 { // which only QoS 2 has
			t.Errorf("0x%02X has none", code)
		}
	}
}
