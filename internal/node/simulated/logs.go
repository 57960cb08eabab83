package simulated

import (
	"bytes"
	"context"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// Logs serves the logs of simulated containers.
type Logs struct {
	// Config is for watching a Pod whose log is followed.
	Config func() *rest.Config
}

// Log opens the log of options.Container. Its errors are worded as the kubelet's.
func (l Logs) Log(
	ctx context.Context, node *corev1.Node, pod *corev1.Pod, options *corev1.PodLogOptions,
) (io.ReadCloser, error) {
	if !IsResponsive(node) {
		return nil, apierrors.NewServiceUnavailable("the simulated node " + node.Name + " is silent")
	}
	id, err := podstatus.LogContainerID(pod, options)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	log := &logReader{ctx: ctx, options: options, containerID: id}
	log.begin(pod, time.Now())
	if options.Follow && !log.ended {
		client, err := corev1client.NewForConfig(l.Config())
		if err != nil {
			return nil, err
		}
		log.pods = client.Pods(pod.Namespace)
	}
	if options.LimitBytes == nil {
		return log, nil
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(log, *options.LimitBytes), log}, nil
}

// A logReader reads the log of one instance of a container.
type logReader struct {
	ctx         context.Context
	options     *corev1.PodLogOptions
	containerID string
	pods        corev1client.PodInterface // nil unless it follows
	changes     watch.Interface           // nil until it has to wait

	pod     *corev1.Pod
	started time.Time
	lines   []behaviour.Line
	printed int // how many of the lines the container has printed
	ended   bool

	next   int // the first line that is neither skipped nor in unread
	unread bytes.Buffer
}

// begin skips the lines that the options rule out.
func (r *logReader) begin(pod *corev1.Pod, now time.Time) {
	r.observe(pod, now)
	var since time.Time
	if r.options.SinceTime != nil {
		since = r.options.SinceTime.Time
	} else if r.options.SinceSeconds != nil {
		since = now.Add(-podstatus.Seconds(r.options.SinceSeconds))
	}
	for r.next < len(r.lines) && r.timeOf(r.next).Before(since) {
		r.next++
	}
	if tail := r.options.TailLines; tail != nil && *tail < int64(r.printed) {
		r.next = max(r.next, r.printed-int(*tail))
	}
}

// observe works out how many lines the instance has printed, and whether it has ended.
func (r *logReader) observe(pod *corev1.Pod, now time.Time) {
	r.pod, r.ended = pod, true
	status := podstatus.FindStatus(pod, r.options.Container)
	exits := []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated}
	if i := slices.IndexFunc(exits, func(e *corev1.ContainerStateTerminated) bool {
		return e != nil && e.ContainerID == r.containerID
	}); i >= 0 {
		r.started, now = exits[i].StartedAt.Time, exits[i].FinishedAt.Time
	} else if status.State.Running != nil && status.ContainerID == r.containerID {
		r.started, r.ended = status.State.Running.StartedAt.Time, false
	} else {
		return
	}
	r.lines, r.printed = behaviour.Of(pod, r.options.Container).Lines(), 0
	for r.printed < len(r.lines) && !r.timeOf(r.printed).After(now) {
		r.printed++
	}
}

func (r *logReader) timeOf(line int) time.Time { return r.started.Add(r.lines[line].After) }

func (r *logReader) Read(into []byte) (int, error) {
	for {
		for ; r.next < r.printed; r.next++ {
			if r.options.Timestamps {
				r.unread.WriteString(r.timeOf(r.next).UTC().Format(podstatus.TimestampFormat) + " ")
			}
			r.unread.WriteString(r.lines[r.next].Text + "\n")
		}
		if r.unread.Len() > 0 {
			return r.unread.Read(into)
		}
		if r.ended || r.pods == nil {
			return 0, io.EOF
		}
		if err := r.await(); err != nil {
			return 0, err
		}
	}
}

// await returns once the Pod has changed or its next line is due.
func (r *logReader) await() (err error) {
	if r.changes == nil {
		if r.changes, err = r.pods.Watch(r.ctx, metav1.SingleObject(metav1.ObjectMeta{Name: r.pod.Name})); err != nil {
			return err
		}
		return r.refresh() // a new watch has no event for a Pod that is already gone
	}
	var due <-chan time.Time
	if r.printed < len(r.lines) {
		due = time.After(time.Until(r.timeOf(r.printed)))
	}
	select {
	case <-r.ctx.Done():
		return r.ctx.Err()
	case <-due:
	case _, open := <-r.changes.ResultChan():
		if !open {
			r.changes = nil
		}
	}
	return r.refresh()
}

func (r *logReader) refresh() error {
	pod, err := r.pods.Get(r.ctx, r.pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return io.EOF
	} else if err == nil {
		r.observe(pod, time.Now())
	}
	return err
}

func (r *logReader) Close() error {
	if r.changes != nil {
		r.changes.Stop()
	}
	return nil
}
