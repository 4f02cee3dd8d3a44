package steps

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/outfall/outfall/streams/event"
)

// The table fills and drains in turn, with short and long keys, beside two plain lists.
func TestTableAgreesWithLists(t *testing.T) {
	var got table[int]
	var want [2][]string
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 12_000 {
		n, to, now := random.IntN(400), queue(random.IntN(2)), event.Arrival(step)
		key := fmt.Sprintf("%0*d", n%40, n)
		e := got.find([]byte(key))
		if known := slices.Contains(want[active], key) || slices.Contains(want[quiet], key); known != (e != nil) || known && e.state != n {
			t.Fatalf("step %d: found %v for %s, which is known: %t", step, e, key, known)
		}
		if e == nil {
			if e = got.add([]byte(key), now); e.state != 0 {
				t.Fatalf("step %d: a new entry has the state %d", step, e.state)
			}
			e.state = n
		}
		want[e.queue] = slices.DeleteFunc(want[e.queue], func(k string) bool { return k == key })
		if random.IntN(3) == 0 {
			got.remove(e)
		} else {
			got.move(e, to, now)
			want[to] = append(want[to], key)
		}
		if step%3000 != 2999 {
			continue
		}
		var saved []string
		got.save(func(stored []byte) {
			r := event.NewReader(stored)
			saved = append(saved, string(r.Field()))
		}, func(dst []byte, _ *int) []byte { return dst })
		if !slices.Equal(saved, slices.Concat(want[:]...)) || got.count(quiet) != len(want[quiet]) {
			t.Fatalf("step %d: saved %v, want %v", step, saved, want)
		}
		got.expire(active, now)
		got.expire(quiet, now)
		if want = [2][]string{}; got.Keys() != 0 || got.blocks != nil {
			t.Fatalf("step %d: an expired table keeps %d keys in %d blocks", step, got.Keys(), len(got.blocks))
		}
	}
}
