// Package kinds is the one list of what this build can run.
//
// A light kind has a line in this file. A heavy one has a file of its own, which
// a build tag leaves out, and so does the tag slim.
package kinds

import (
	"maps"
	"slices"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/can"
	"github.com/outfall/outfall/connectors/file"
	"github.com/outfall/outfall/connectors/httppush"
	"github.com/outfall/outfall/connectors/httpsource"
	"github.com/outfall/outfall/connectors/journald"
	"github.com/outfall/outfall/connectors/kafka"
	"github.com/outfall/outfall/connectors/loki"
	"github.com/outfall/outfall/connectors/mcap"
	"github.com/outfall/outfall/connectors/memory"
	"github.com/outfall/outfall/connectors/modbus"
	"github.com/outfall/outfall/connectors/mqtt"
	"github.com/outfall/outfall/connectors/nats"
	"github.com/outfall/outfall/connectors/otlphttp"
	"github.com/outfall/outfall/connectors/ownmetrics"
	"github.com/outfall/outfall/connectors/remotewrite"
	"github.com/outfall/outfall/connectors/ros2"
	"github.com/outfall/outfall/connectors/socket"
	"github.com/outfall/outfall/connectors/splunk"
	"github.com/outfall/outfall/connectors/stdio"
	"github.com/outfall/outfall/connectors/steps"
)

var sources = []connectors.SourceKind{
	can.SourceKind,
	file.SourceKind,
	httpsource.SourceKind,
	journald.SourceKind,
	kafka.SourceKind,
	mcap.SourceKind,
	modbus.SourceKind,
	mqtt.SourceKind,
	nats.SourceKind,
	ownmetrics.SourceKind,
	ros2.SourceKind,
	socket.SyslogSource,
	socket.TCPSource,
	socket.UDPSource,
	stdio.SourceKind,
}

var sinks = []connectors.SinkKind{
	file.SinkKind,
	httppush.SinkKind,
	kafka.SinkKind,
	loki.SinkKind,
	memory.SinkKind,
	mqtt.SinkKind,
	nats.SinkKind,
	otlphttp.SinkKind,
	remotewrite.SinkKind,
	socket.SyslogSink,
	socket.TCPSink,
	socket.UDPSink,
	splunk.SinkKind,
	stdio.SinkKind,
}

// heavy gives the build tag that leaves each heavy kind out.
var heavy = map[string]string{
	"clickhouse":   "no_clickhouse",
	"grpc":         "no_grpc",
	"iceberg":      "no_iceberg",
	"object_store": "no_object_store",
	"opcua":        "no_opcua",
	"otlp":         "no_grpc",
	"otlp_grpc":    "no_grpc",
	"outfall":      "no_grpc",
	"parquet":      "no_parquet",
}

// All gives the kinds of this build.
func All() connectors.Kinds {
	leftOut := maps.Clone(heavy)
	for _, k := range sources {
		delete(leftOut, k.Name)
	}
	for _, k := range sinks {
		delete(leftOut, k.Name)
	}
	if tag, out := leftOut["object_store"]; out {
		leftOut["iceberg"] = tag // which cannot do without it
	}
	return connectors.Kinds{Sources: slices.Clone(sources), Sinks: slices.Clone(sinks), Steps: steps.Kinds(), LeftOut: leftOut}
}
