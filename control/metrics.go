package control

import (
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// measures are the metrics of one Run. The methods of a nil one do nothing.
type measures struct {
	registerer prometheus.Registerer
	registered []prometheus.Collector

	reconciles, outsideCalls, adds, retries       *prometheus.CounterVec
	reconcileTime, queueTime, workTime, fenceTime *prometheus.HistogramVec
	depth, leader                                 *prometheus.GaugeVec
	unfinished                                    unfinishedWork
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
		workTime:  seconds("workqueue_work_duration_seconds", "How long an object kept a worker.", "name"),
		retries:   counter("workqueue_retries_total", "Passes that failed, and were put off to be tried again.", "name"),
		leader:    gauge("leader_election_master_status", "1 while this process holds the Lease, and otherwise 0."),
	}
	m.unfinished.total = prometheus.NewDesc("workqueue_unfinished_work_seconds", "How long the running passes have taken so far, together.", []string{"name"}, nil)
	m.unfinished.longest = prometheus.NewDesc("workqueue_longest_running_processor_seconds", "How long the oldest running pass has taken so far.", []string{"name"}, nil)
	for _, collector := range append(all, &m.unfinished) {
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

func (m *measures) worked(controller string, since time.Time) {
	if m != nil {
		m.workTime.WithLabelValues(controller).Observe(time.Since(since).Seconds())
	}
}

func (m *measures) retried(controller string) {
	if m != nil {
		m.retries.WithLabelValues(controller).Inc()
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

// track includes a queue in the metrics until stop is called. Its counters start at 0, so that a rate sees their first rise.
func (m *measures) track(q *queue) (stop func()) {
	if m == nil {
		return func() {}
	}
	m.retries.WithLabelValues(q.name)
	m.reconciles.WithLabelValues(q.name, "error")
	m.unfinished.queues.Store(q, nil)
	return func() { m.unfinished.queues.Delete(q) }
}

// unfinishedWork looks at the queues only when it is scraped, so that they need no ticker.
type unfinishedWork struct {
	total, longest *prometheus.Desc
	queues         sync.Map // its keys
}

func (u *unfinishedWork) Describe(to chan<- *prometheus.Desc) { to <- u.total; to <- u.longest }

func (u *unfinishedWork) Collect(to chan<- prometheus.Metric) {
	running := map[string][]time.Duration{} // several queues can share a name
	for key := range u.queues.Range {
		q := key.(*queue)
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
