package main

import (
	"bytes"
	"fmt"
	"math"

	"github.com/outfall/outfall/connectors/codec/field"
	"github.com/outfall/outfall/connectors/codec/protobuf"
)

func decoders() group {
	plain := baseline{"`json_lines`", decoded("json_lines", asLines)}
	return group{"decoder", "Decoders", "The same events in each format, from a file into the synced log.", []path{
		{name: "json_lines", run: plain.run, baseline: baseline{"`lines`", decoded("lines", asLines)}},
		{name: "auto", run: decoded("auto", asLines), baseline: plain},
		{name: "json", run: decoded("json", asLines), baseline: plain},
		{name: "json_lines, with the time from a field", run: decoded("json_lines, time: {field: time}", asLines), baseline: plain, shapes: []*shape{madeUp}},
		{name: "lines", run: decoded("lines", asLines), baseline: plain},
		{name: "csv", run: decoded("csv", asCSV), baseline: plain},
		{name: "influx_lp", run: decoded("influx_lp", asInflux), baseline: plain},
		{name: "prometheus_text", run: decoded("prometheus_text", asPrometheus), baseline: plain},
		{name: "syslog", run: decoded("syslog", asSyslog), baseline: plain},
		{name: "raw, an event a request", run: httpSource("raw", true), baseline: baseline{"`json_lines`, an event a request", httpSource("json_lines", true)}, events: 10_000, mebibytes: 32},
		{name: "sparkplug_b, 100 metrics a message", run: metricMessages("sparkplug_b"), baseline: baseline{"`json_lines` from `mqtt`", metricMessages("json_lines")}, events: 300_000, shapes: oneShape},
	}}
}

// decoded reads a file in which write has put each event, as a line, in another format.
func decoded(decoder string, write func(to, line []byte) []byte) way {
	return func(j *job) sample {
		var text []byte
		if decoder == "csv" {
			for name := range field.Of(j.corpus.Append(nil, 0, 1)).Members() {
				text = append(append(text, name...), ',')
			}
			text[len(text)-1] = '\n'
		}
		j.eachRequest(j.newLedger(), func(lines []byte) {
			for line := range bytes.Lines(lines) {
				text = write(text, line)
			}
		})
		return j.store(kind("in", "file", "paths: [%q], follow: false, decoder: {type: %s}", j.file("input", text), decoder), nil, "", nil)
	}
}

// appendText quotes a string or an array. No shape has a quote within either.
func appendText(to []byte, v field.Value) []byte {
	return append(append(append(to, '"'), v.Text(nil)...), '"')
}

func asCSV(to, line []byte) []byte {
	for _, v := range field.Of(line).Members() {
		if v.Type() == field.Array {
			to = appendText(to, v)
		} else {
			to = v.AppendText(to)
		}
		to = append(to, ',')
	}
	return append(to[:len(to)-1], '\n')
}

func asInflux(to, line []byte) []byte {
	to = append(to, "reading,source=bench "...)
	for name, v := range field.Of(line).Members() {
		if to = append(append(to, name...), '='); v.Type() == field.Number {
			to = v.AppendText(to)
		} else {
			to = appendText(to, v)
		}
		to = append(to, ',')
	}
	return append(to[:len(to)-1], " 1772431200000000000\n"...)
}

// asPrometheus makes the event's number the sample, and all else its labels.
func asPrometheus(to, line []byte) []byte {
	var number field.Value
	to = append(to, "reading{"...)
	for name, v := range field.Of(line).Members() {
		if number.Absent() {
			number = v
		} else {
			to = append(appendText(append(append(to, name...), '='), v), ',')
		}
	}
	return append(number.AppendText(append(to[:len(to)-1], "} "...)), '\n')
}

// metricMessages takes named doubles from Mosquitto, in Sparkplug B or as the JSON that it decodes to.
func metricMessages(decoder string) way {
	const topic, perMessage, double, millis = "spBv1.0/plant/NDATA/press", 100, 10, 1_772_431_200_000
	return func(j *job) sample {
		m, device := j.queued(1000, topic)
		for first := 0; first < j.events; first += perMessage {
			var message []byte
			for i := first; i < min(first+perMessage, j.events); i++ {
				name, value := fmt.Sprint("Line/Sensor", i%perMessage), math.Round(5000*math.Sin(float64(i)))/100
				if decoder == "json_lines" {
					message = fmt.Appendf(message, `{"name":%q,"value":%v,"type":"Double","timestamp":%d,"seq":1}`+"\n", name, value, millis+int64(first))
					continue
				}
				metric := protobuf.AppendVarint(protobuf.AppendVarint(protobuf.AppendBytes(nil, 1, name), 3, millis+uint64(first)), 4, double)
				message = protobuf.AppendBytes(message, 2, protobuf.AppendFixed64(metric, 13, math.Float64bits(value)))
			}
			device.Send(topic, message)
		}
		device.Flush()
		return j.store(kind("in", "mqtt", "url: %q, client_id: bench, topics: %s, decoder: {type: %s}", m.URL, topic, decoder), nil, "", nil)
	}
}

func encoders() group {
	plain := baseline{"`json_lines` to `http_push`", encoded("json_lines")}
	return group{"encoder", "Encoders", "A backlog drains to `http_push`. The formats for metrics make a sample of each number, so of some 35,000 in an event of 256 KiB.", []path{
		{name: "json_lines", run: plain.run, baseline: baseline{"`raw`", encoded("raw")}},
		{name: "json_lines, with all metadata", run: encoded("json_lines, metadata: [id, time, topic, attributes]"), baseline: plain},
		{name: "raw", run: encoded("raw"), baseline: plain},
		{name: "syslog", run: encoded("syslog"), baseline: plain},
		{name: "otlp, logs", run: encoded("otlp"), baseline: plain},
		{name: "otlp, metrics", run: encoded("otlp, signal_type: metrics"), baseline: plain, shapes: metricShapes, mebibytes: 12},
		{name: "influx_lp", run: encoded("influx_lp"), baseline: plain, shapes: metricShapes, mebibytes: 12},
		{name: "prometheus_text", run: encoded("prometheus_text"), baseline: plain, shapes: metricShapes, mebibytes: 12},
		{name: "remote_write", run: encoded("remote_write"), baseline: plain, shapes: metricShapes, mebibytes: 12},
	}}
}

// encoded goes by the node's count of events that the receiver took, whatever their format.
func encoded(encoder string) way {
	return func(j *job) sample {
		node, _ := j.filledNode()
		receiver := j.receiver(nil, func([]byte) ([]byte, error) { return nil, nil })
		return j.deliver(node, "http_push", "url: %q, encoder: {type: %s}", receiver.URL, encoder)
	}
}
