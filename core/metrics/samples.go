package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/core/status"
)

// Samples gives what a scrape would, but for the Go runtime's metrics and the
// buckets of histograms. wanted is asked of every family, also of one with no series.
func Samples(stats func() status.Node, wanted func(name string) bool) (samples []connectors.Sample, err error) {
	c := collector{stats: stats}
	for _, m := range All {
		wanted(m.Name)
		c.descs = append(c.descs, prometheus.NewDesc(m.Name, m.Help, m.Labels, nil))
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	families, err := registry.Gather()
	for _, family := range families {
		name := family.GetName()
		if !wanted(name) {
			continue
		}
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range series.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			add := func(suffix string, value float64) {
				samples = append(samples, connectors.Sample{Name: name + suffix, Labels: labels, Value: value})
			}
			switch {
			case series.GetHistogram() != nil:
				add("_count", float64(series.GetHistogram().GetSampleCount()))
				add("_sum", series.GetHistogram().GetSampleSum())
			case series.GetCounter() != nil:
				add("", series.GetCounter().GetValue())
			default:
				add("", series.GetGauge().GetValue())
			}
		}
	}
	return samples, err
}
