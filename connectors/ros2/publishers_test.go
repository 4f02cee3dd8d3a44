package ros2

import "testing"

func TestBothFormsOfAttachment(t *testing.T) {
	const sequence, time, id = "\x07\x00\x00\x00\x00\x00\x00\x00", "\x00\x01\x00\x00\x00\x00\x00\x00", "0123456789abcdef"
	for _, form := range []string{
		sequence + time + "\x10" + id,
		"\x0fsequence_number" + sequence + "\x10source_timestamp" + time + "\x0asource_gid\x10" + id,
	} {
		if a, ok := parseAttachment([]byte(form)); !ok || a != (attachment{7, 256, [idBytes]byte([]byte(id))}) {
			t.Errorf("%q gives %+v and %t", form, a, ok)
		}
		for n := range len(form) {
			if _, ok := parseAttachment([]byte(form[:n])); ok {
				t.Errorf("%q passes", form[:n])
			}
		}
	}
}
