package store

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics make a Store a [prometheus.Collector].
type metrics struct {
	waitTimes, lockTimes prometheus.Histogram
	outcomes             *prometheus.CounterVec
}

func newMetrics() metrics {
	seconds := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 8)})
	}
	m := metrics{
		waitTimes: seconds("towline_store_wait_seconds", "How long transactions wait for the one write lock."),
		lockTimes: seconds("towline_store_hold_seconds",
			"How long transactions hold it. The rate of the sum, over all replicas, cannot pass 1."),
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "towline_store_transactions_total", Help: "Transactions, by outcome: committed, unchanged, undone, unavailable or full.",
		}, []string{"outcome"}),
	}
	for _, outcome := range []string{"committed", "unchanged", "undone", "unavailable", "full"} {
		m.outcomes.WithLabelValues(outcome)
	}
	return m
}

func (m metrics) count(wrote bool, err error) {
	outcome := "unchanged"
	switch {
	case errors.Is(err, ErrUnavailable):
		outcome = "unavailable"
	case errors.Is(err, ErrFull):
		outcome = "full"
	case err != nil:
		outcome = "undone"
	case wrote:
		outcome = "committed"
	}
	m.outcomes.WithLabelValues(outcome).Inc()
}

// Describe implements prometheus.Collector.
func (m metrics) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, descs) }

// Collect implements prometheus.Collector.
func (m metrics) Collect(out chan<- prometheus.Metric) {
	m.waitTimes.Collect(out)
	m.lockTimes.Collect(out)
	m.outcomes.Collect(out)
}
