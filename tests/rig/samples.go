package rig

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"
)

// sampleStart is when the made-up readings begin.
var sampleStart = time.Date(2026, time.March, 2, 6, 0, 0, 0, time.UTC)

// generate makes a corpus of count objects. A seed always gives the same one.
func generate(seed uint64, count int, appendObject func(to []byte, i int, random *rand.Rand) []byte) *Corpus {
	random := rand.New(rand.NewPCG(seed, 0))
	var lines []byte
	for i := range count {
		lines = append(appendObject(lines, i, random), '\n')
	}
	corpus, err := NewCorpus(lines)
	if err != nil {
		panic("rig: a generator made a bad sample: " + err.Error())
	}
	return corpus
}

// Telemetry makes count sensor readings of about 160 bytes: a few series,
// interleaved, that wander at the precision of their instruments.
func Telemetry(seed uint64, count int) *Corpus {
	series := []struct {
		device      string
		value, step float64
		decimals    int
	}{
		{"hydraulic_oil_temperature_upper_cylinder", 61, 0.4, 8},
		{"main_bearing_temperature_drive_side", 74, 0.9, 8},
		{"hall_ambient_temperature_north_wall", 21, 0.2, 6},
		{"controller_cpu_utilization_percent", 38, 2.5, 3},
		{"coolant_flow_return_line", 112, 1.5, 2},
		{"conveyor_belt_speed", 64, 3, 0},
		{"strokes_per_minute", 42, 1, 0},
	}
	return generate(seed, count, func(to []byte, i int, random *rand.Rand) []byte {
		which := i % len(series)
		s := &series[which]
		s.value = math.Abs(s.value + s.step*random.NormFloat64())
		at := sampleStart.AddDate(0, 0, -9*which).Add(time.Duration(i/len(series)) * 5 * time.Minute)
		return fmt.Appendf(to, `{"time":%q,"site":"plant-7","line":"press-%d","device":%q,"value":%.*f,"quality":"good"}`,
			at.Format(time.RFC3339), which%4, s.device, s.decimals, s.value)
	})
}

// Logs makes count log records of uneven length, with escapes and random ids.
func Logs(seed uint64, count int) *Corpus {
	at := sampleStart
	return generate(seed, count, func(to []byte, _ int, random *rand.Rand) []byte {
		at = at.Add(time.Duration(random.ExpFloat64() * float64(20*time.Millisecond)))
		level, unit := "info", "gateway"
		var message string
		switch kind := random.IntN(20); {
		case kind < 12:
			message = fmt.Sprintf(`192.0.2.%d "GET /api/v2/orders/%d?expand=items HTTP/1.1" 200 %d "panel/4.%d" request=%016x`,
				random.IntN(255), random.IntN(1e6), random.IntN(9000), random.IntN(4), random.Uint64())
		case kind < 16:
			unit, message = "scheduler", fmt.Sprintf("job %d finished in %.3fs", random.IntN(1e5), random.ExpFloat64())
		case kind < 19:
			level, unit = "warn", "fieldbus"
			message = fmt.Sprintf("unit %d did not answer within %d ms; retrying, attempt %d of 5", random.IntN(32), 250+random.IntN(50), 1+random.IntN(5))
		default:
			level, message = "error", "recipe upload failed: connection reset by peer"
			for range 3 + random.IntN(8) {
				message += fmt.Sprintf("\n\tat plant.recipes.Stage%d.run(Stage.java:%d)", random.IntN(12), random.IntN(900))
			}
		}
		return fmt.Appendf(to, `{"time":%q,"level":%q,"host":"edge-%02d","unit":%q,"msg":%q}`,
			at.Format(time.RFC3339Nano), level, random.IntN(6), unit, message)
	})
}

// Waveforms makes count vibration traces of about 4 KiB.
func Waveforms(seed uint64, count int) *Corpus { return Traces(seed, count, 4096) }

// Traces makes count vibration traces of about so many bytes.
func Traces(seed uint64, count, bytes int) *Corpus {
	return generate(seed, count, func(to []byte, i int, random *rand.Rand) []byte {
		end := len(to) + bytes - headBytes - len("-0.0000]}\n")
		to = fmt.Appendf(to, `{"time":%q,"device":"spindle_vibration_%d","rate_hz":8000,"samples":[`,
			sampleStart.Add(time.Duration(i)*time.Second).Format(time.RFC3339), i%8)
		for phase := random.Float64(); len(to) < end; phase += 0.21 {
			to = append(strconv.AppendFloat(to, math.Sin(phase)+0.05*random.NormFloat64(), 'f', 4, 64), ',')
		}
		return append(to[:len(to)-1], "]}"...)
	})
}
