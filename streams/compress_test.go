package streams

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/outfall/outfall/tests/property"
)

func TestEntropyCodedFramesAreZstd(t *testing.T) {
	property.Check(t, 60, func(t *rapid.T) {
		data := make([]byte, rapid.SampledFrom([]int{0, 128 << 10, 256 << 10}).Draw(t, "base")+rapid.IntRange(1, 3000).Draw(t, "more"))
		random, symbols := rand.New(rand.NewPCG(1, 1)), rapid.SampledFrom([]int{1, 2, 12, 200, 256}).Draw(t, "symbols")
		for i := range data {
			data[i] = byte(random.IntN(symbols))
		}
		if got, err := decompressor().DecodeAll(appendEntropyCoded(nil, data), make([]byte, 0, len(data))); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("%d of %d bytes came back: %v", len(got), len(data), err)
		}
	})
}

func TestTheSearchIsSkippedOnlyUnderPressureAndAtLittleCost(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var waveform, readings, repeated []byte
	for len(waveform) < 2*leastHurried {
		waveform = fmt.Appendf(waveform, "%.4f,", random.NormFloat64())
		readings = fmt.Appendf(readings, `{"device":"oven","value":%d}`, random.IntN(100))
		repeated = append(repeated, bytes.Repeat(fmt.Appendf(nil, "%c%x", 'A'+random.IntN(50), random.Uint64()), 2)...)
	}
	for name, c := range map[string]struct {
		block            []byte
		pressed, hurried bool
	}{
		"waveforms at leisure": {waveform, false, false}, "waveforms": {waveform, true, true},
		"readings": {readings, true, false}, "random text with repeats": {repeated, true, false},
	} {
		synctest.Test(t, func(t *testing.T) { // its clock stands still, so only the test presses
			chooser := compression{began: time.Now(), pressed: c.pressed}
			chooser.append(nil, c.block)
			quick := appendEntropyCoded(nil, c.block)
			if got := bytes.Equal(chooser.append(nil, c.block), quick); got != c.hurried {
				t.Errorf("%s: hurried is %t; zstd makes %.2f of it, and entropy coding %.2f", name, got, chooser.share, float64(len(quick))/float64(len(c.block)))
			}
			if time.Sleep(time.Second); bytes.Equal(chooser.append(nil, c.block), quick) {
				t.Errorf("%s: hurried after a pause", name)
			}
		})
	}
}

func TestAPressedStreamStoresNoiseAsItIsAndTheRestInPieces(t *testing.T) {
	noise := make([]byte, 3*pieceBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	readings := bytes.Repeat([]byte(`{"device":"oven","value":21}`), pieceBytes/10)
	for _, c := range []struct {
		block                     []byte
		pressed, forwarded, skips bool
	}{
		{noise, true, false, true}, {noise, false, false, false}, {noise, true, true, false}, {readings, true, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			chooser := compression{began: time.Now(), pressed: c.pressed}
			chooser.forwarded.Store(c.forwarded)
			got, err := decompressor().DecodeAll(chooser.append(nil, c.block), make([]byte, 0, len(c.block)))
			if skips := chooser.skips(len(c.block)); err != nil || !bytes.Equal(got, c.block) || skips != c.skips {
				t.Errorf("pressed %t, forwarded %t: skips is %t, and %d of %d bytes came back: %v", c.pressed, c.forwarded, skips, len(got), len(c.block), err)
			}
		})
	}
}
