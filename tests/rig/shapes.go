package rig

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// Tiny makes count readings of under 50 bytes.
func Tiny(seed uint64, count int) *Corpus {
	return generate(seed, count, func(to []byte, i int, random *rand.Rand) []byte {
		return fmt.Appendf(to, `{"ts":%d,"value":%.1f}`, sampleStart.Unix()+int64(i), 20+random.NormFloat64())
	})
}

// Noise makes count events of about 1 KiB that are nearly all random bytes in base64.
func Noise(seed uint64, count int) *Corpus {
	return generate(seed, count, func(to []byte, i int, random *rand.Rand) []byte {
		var noise []byte
		for range 87 {
			noise = binary.LittleEndian.AppendUint64(noise, random.Uint64())
		}
		return fmt.Appendf(to, `{"ts":%d,"device":"camera-%d","value":%d,"blob":"%s"}`,
			sampleStart.Unix()+int64(i), i%8, random.Uint32(), base64.StdEncoding.EncodeToString(noise))
	})
}

// Devices makes one report from each of count devices, in a random order, with
// an array of four readings and a line of keys and values.
func Devices(seed uint64, count int) *Corpus {
	order := rand.New(rand.NewPCG(seed, 1)).Perm(count)
	return generate(seed, count, func(to []byte, i int, random *rand.Rand) []byte {
		value := 50 + random.NormFloat64()
		return fmt.Appendf(to, `{"device":"sensor-%06d","value":%.2f,"readings":[%d,%d,%d,%d],"line":"level=info rssi=-%d state=\"warming up\""}`,
			order[i], value, random.IntN(99), random.IntN(99), random.IntN(99), random.IntN(99), 40+random.IntN(50))
	})
}
