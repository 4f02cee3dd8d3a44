package admin

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/streams/event"
	"github.com/outfall/outfall/tests/property"
)

func TestEventsAreWrittenAsEncodingJSONWritesThem(t *testing.T) {
	texts := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{
		"a", "b", " ", "a longer run", `"`, `\`, "<", "\b", "\f", "\n", "\x00", "\x7f", "é", "\u2028", "\u2029", "\ufffd", "\xff",
	}), 0, 4), func(parts []string) string { return strings.Join(parts, "") })
	times := rapid.OneOf(rapid.Int64(), rapid.SampledFrom([]int64{0, 1e9, 15e8}))
	property.Check(t, 300, func(t *rapid.T) {
		var got, want bytes.Buffer
		lines, reference := NewEventWriter(&got), json.NewEncoder(&want)
		reference.SetEscapeHTML(false)
		for range 3 {
			topic, text := texts.Draw(t, "topic"), texts.Draw(t, "text")
			e := event.Event{ID: event.ID{Epoch: 7, Offset: 42}, Time: times.Draw(t, "time"), Topic: []byte(topic), Payload: []byte(text)}
			shown := Event{ID: e.ID, Time: time.Unix(0, e.Time).UTC(), Topic: topic, Attributes: map[string]string{}}
			for _, key := range rapid.SliceOfN(texts, 0, 4).Draw(t, "keys") {
				shown.Attributes[key] = texts.Draw(t, "value")
				e.Attrs = e.Attrs.With(key, shown.Attributes[key])
			}
			switch e.Kind = rapid.SampledFrom([]event.Kind{event.JSON, event.Text, event.Binary}).Draw(t, "kind"); e.Kind {
			case event.JSON:
				e.Payload, _ = json.Marshal(map[string][]any{text: {1, topic, nil}, "n": {}})
				if indent := rapid.SampledFrom([]string{"", " ", "\r\t"}).Draw(t, "indent"); indent != "" {
					e.Payload, _ = json.MarshalIndent(json.RawMessage(e.Payload), "", indent)
				}
				shown.JSON = e.Payload
			case event.Text:
				shown.Text = &text
			case event.Binary:
				shown.Binary = e.Payload
			}
			if rapid.Bool().Draw(t, "dead") {
				shown.Class, shown.Reason, shown.SetAside = "refused", texts.Draw(t, "reason"), time.Unix(0, times.Draw(t, "set aside")).UTC()
				_ = lines.WriteLetter(&deliver.Letter{Event: e, Class: shown.Class, Reason: shown.Reason, SetAside: shown.SetAside})
			} else {
				_ = lines.Write(&e)
			}
			if err := reference.Encode(shown); err != nil || got.String() != want.String() {
				t.Fatalf("wrote\n%s\nwant\n%s\n%v", &got, &want, err)
			}
		}
	})
}
