package control

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// measures are the metrics of one Run. The methods of a nil one do nothing.
type measures struct {
	registerer prometheus.Registerer
	registered []prometheus.Collector

	reconciles, outsideCalls, adds      *prometheus.CounterVec
	reconcileTime, queueTime, fenceTime *prometheus.HistogramVec
	depth, leader                       *prometheus.GaugeVec
}

func register(with prometheus.Registerer) (*measures, error) {
	if with == nil {
		return nil, nil
	}
	var all []prometheus.Collector
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		all = append(all, vector)
		return vector
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"name"})
		all = append(all, vector)
		return vector
	}
	seconds := func(name, help, label string) *prometheus.HistogramVec {
		vector := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(1e-4, 4, 11)}, []string{label})
		all = append(all, vector)
		return vector
	}
	m := &measures{
		registerer:    with,
		reconciles:    counter("setpoint_reconcile_total", "Passes, by whether they ended in success or an error.", "controller", "result"),
		reconcileTime: seconds("setpoint_reconcile_duration_seconds", "How long a pass took to plan and to write.", "controller"),
		fenceTime:     seconds("setpoint_fence_wait_seconds", "How long the cache took to show a write.", "controller"),
		outsideCalls:  counter("setpoint_outside_calls_total", "Looks at, and changes of, systems outside the cluster.", "outside", "result"),
		// These have upstream's names, for its dashboards.
		adds:      counter("workqueue_adds_total", "Objects that were put in line for a pass.", "name"),
		depth:     gauge("workqueue_depth", "Objects that wait for a worker."),
		queueTime: seconds("workqueue_queue_duration_seconds", "How long an object waited for a worker.", "name"),
		leader:    gauge("leader_election_master_status", "1 while this process holds the Lease, and otherwise 0."),
	}
	for _, collector := range all {
		if err := with.Register(collector); err != nil {
			m.unregister()
			return nil, fmt.Errorf("cannot register the metrics: %w", err)
		}
		m.registered = append(m.registered, collector)
	}
	return m, nil
}

func (m *measures) unregister() {
	if m != nil {
		for _, collector := range m.registered {
			m.registerer.Unregister(collector)
		}
	}
}

func resultLabel(err error) string {
	if err != nil {
		return "error"
	}
	return "success"
}

func (m *measures) reconciled(controller string, began time.Time, err error) {
	if m != nil {
		m.reconciles.WithLabelValues(controller, resultLabel(err)).Inc()
		m.reconcileTime.WithLabelValues(controller).Observe(time.Since(began).Seconds())
	}
}

func (m *measures) calledOutside(name string, err error) {
	if m != nil {
		m.outsideCalls.WithLabelValues(name, resultLabel(err)).Inc()
	}
}

// timingFence returns a lift that also measures how long it took to come.
func (m *measures) timingFence(controller string, lift func()) func() {
	if m == nil {
		return lift
	}
	raised := time.Now()
	return func() {
		m.fenceTime.WithLabelValues(controller).Observe(time.Since(raised).Seconds())
		lift()
	}
}

func (m *measures) queued(controller string) {
	if m != nil {
		m.adds.WithLabelValues(controller).Inc()
		m.depth.WithLabelValues(controller).Inc()
	}
}

func (m *measures) dequeued(controller string, since time.Time) {
	if m != nil {
		m.depth.WithLabelValues(controller).Dec()
		m.queueTime.WithLabelValues(controller).Observe(time.Since(since).Seconds())
	}
}

func (m *measures) abandoned(controller string, waiting int) {
	if m != nil {
		m.depth.WithLabelValues(controller).Sub(float64(waiting))
	}
}

func (m *measures) leading(lease string, is bool) {
	if m != nil {
		m.leader.WithLabelValues(lease).Set(map[bool]float64{true: 1}[is])
	}
}
