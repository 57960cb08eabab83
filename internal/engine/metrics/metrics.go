// Package metrics holds the Prometheus metrics of the controller runtime.
package metrics

import (
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics are those of one call of Run. They are safe for concurrent use, and the methods of a nil *Metrics do nothing.
type Metrics struct {
	registerer prometheus.Registerer
	registered []prometheus.Collector

	reconciles, outsideCalls, adds, retries       *prometheus.CounterVec
	reconcileTime, queueTime, workTime, fenceTime *prometheus.HistogramVec
	depth, leader                                 *prometheus.GaugeVec
	unfinished                                    unfinishedWork
}

// Register registers the metrics. It returns nil for a nil Registerer.
func Register(with prometheus.Registerer) (*Metrics, error) {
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
		opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(1e-4, 4, 11)}
		vector := prometheus.NewHistogramVec(opts, []string{label})
		all = append(all, vector)
		return vector
	}
	m := &Metrics{
		registerer: with,
		reconciles: counter("setpoint_reconcile_total",
			"Reconciles, by whether they ended in success or an error.", "controller", "result"),
		reconcileTime: seconds("setpoint_reconcile_duration_seconds",
			"How long a reconcile took to plan and to write.", "controller"),
		fenceTime: seconds("setpoint_fence_wait_seconds", "How long the cache took to show a write.", "controller"),
		outsideCalls: counter("setpoint_outside_calls_total",
			"Calls that read or change a system outside the cluster.", "outside", "result"),
		// These have upstream's names, for its dashboards.
		adds:      counter("workqueue_adds_total", "Objects that were queued for a reconcile.", "name"),
		depth:     gauge("workqueue_depth", "Objects that wait for a worker."),
		queueTime: seconds("workqueue_queue_duration_seconds", "How long an object waited for a worker.", "name"),
		workTime:  seconds("workqueue_work_duration_seconds", "How long an object kept a worker.", "name"),
		retries:   counter("workqueue_retries_total", "Reconciles that failed, and will be retried.", "name"),
		leader:    gauge("leader_election_master_status", "1 while this process holds the Lease, and otherwise 0."),
	}
	m.unfinished.total = prometheus.NewDesc("workqueue_unfinished_work_seconds",
		"How long the running reconciles have taken so far, together.", []string{"name"}, nil)
	m.unfinished.longest = prometheus.NewDesc("workqueue_longest_running_processor_seconds",
		"How long the oldest running reconcile has taken so far.", []string{"name"}, nil)
	for _, collector := range append(all, &m.unfinished) {
		if err := with.Register(collector); err != nil {
			m.Unregister()
			return nil, fmt.Errorf("cannot register the metrics: %w", err)
		}
		m.registered = append(m.registered, collector)
	}
	return m, nil
}

// Unregister undoes Register.
func (m *Metrics) Unregister() {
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

// Reconciled counts a reconcile that has just ended.
func (m *Metrics) Reconciled(controller string, began time.Time, err error) {
	if m != nil {
		m.reconciles.WithLabelValues(controller, resultLabel(err)).Inc()
		m.reconcileTime.WithLabelValues(controller).Observe(time.Since(began).Seconds())
	}
}

// CalledOutside counts a call to a system outside the cluster.
func (m *Metrics) CalledOutside(name string, err error) {
	if m != nil {
		m.outsideCalls.WithLabelValues(name, resultLabel(err)).Inc()
	}
}

// TimeFence wraps the function that lifts a fence, so that it also records how long the fence stood.
func (m *Metrics) TimeFence(controller string, lift func()) func() {
	if m == nil {
		return lift
	}
	raised := time.Now()
	return func() {
		m.fenceTime.WithLabelValues(controller).Observe(time.Since(raised).Seconds())
		lift()
	}
}

// Queued counts an object that begins to wait for a worker.
func (m *Metrics) Queued(controller string) {
	if m != nil {
		m.adds.WithLabelValues(controller).Inc()
		m.depth.WithLabelValues(controller).Inc()
	}
}

// Dequeued counts an object that a worker has taken.
func (m *Metrics) Dequeued(controller string, since time.Time) {
	if m != nil {
		m.depth.WithLabelValues(controller).Dec()
		m.queueTime.WithLabelValues(controller).Observe(time.Since(since).Seconds())
	}
}

// Worked records how long an object kept its worker.
func (m *Metrics) Worked(controller string, since time.Time) {
	if m != nil {
		m.workTime.WithLabelValues(controller).Observe(time.Since(since).Seconds())
	}
}

// Retried counts a reconcile that failed.
func (m *Metrics) Retried(controller string) {
	if m != nil {
		m.retries.WithLabelValues(controller).Inc()
	}
}

// Abandoned takes the waiting objects of a closed queue out of its depth.
func (m *Metrics) Abandoned(controller string, waiting int) {
	if m != nil {
		m.depth.WithLabelValues(controller).Sub(float64(waiting))
	}
}

// SetLeader records whether this process holds a Lease.
func (m *Metrics) SetLeader(lease string, is bool) {
	if m != nil {
		m.leader.WithLabelValues(lease).Set(map[bool]float64{true: 1}[is])
	}
}

// TrackQueue includes a controller's queue in the metrics until stop is called. InProgress is called at each scrape,
// and returns the ages of the running reconciles. The error counters start at 0, so that a rate sees their first rise.
func (m *Metrics) TrackQueue(controller string, inProgress func() []time.Duration) (stop func()) {
	if m == nil {
		return func() {}
	}
	q := &trackedQueue{controller, inProgress}
	m.retries.WithLabelValues(q.name)
	m.reconciles.WithLabelValues(q.name, "error")
	m.unfinished.queues.Store(q, nil)
	return func() { m.unfinished.queues.Delete(q) }
}

type trackedQueue struct {
	name       string
	inProgress func() []time.Duration
}

// unfinishedWork looks at the queues only when it is scraped, so that they need no ticker.
type unfinishedWork struct {
	total, longest *prometheus.Desc
	queues         sync.Map // a set of *trackedQueue
}

func (u *unfinishedWork) Describe(to chan<- *prometheus.Desc) { to <- u.total; to <- u.longest }

func (u *unfinishedWork) Collect(to chan<- prometheus.Metric) {
	running := map[string][]time.Duration{} // several queues can share a name
	for key := range u.queues.Range {
		q := key.(*trackedQueue)
		running[q.name] = append(running[q.name], q.inProgress()...)
	}
	for name, durations := range running {
		var total, longest time.Duration
		for _, d := range durations {
			total, longest = total+d, max(longest, d)
		}
		to <- prometheus.MustNewConstMetric(u.total, prometheus.GaugeValue, total.Seconds(), name)
		to <- prometheus.MustNewConstMetric(u.longest, prometheus.GaugeValue, longest.Seconds(), name)
	}
}
