package setpointtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

// maxLines is how many items of a list a failure message shows.
const maxLines = 20

// reportTimeout keeps a cluster that does not answer from holding up the report.
const reportTimeout = 30 * time.Second

// why returns what `setpoint why -A` would print.
func (c *Cluster) why() string {
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	explainer, err := explain.New(c.cluster.InProcess(testUser, user.SystemPrivilegedGroup))
	if err == nil {
		var report *explain.Report
		if report, err = explainer.Namespace(ctx, metav1.NamespaceAll); err == nil {
			return strings.TrimSuffix(report.Text(), "\n")
		}
	}
	return "What is unsettled is unknown: " + sanitize.Line(err.Error())
}

// report describes the state of the cluster after a failure.
func (c *Cluster) report() string {
	var text strings.Builder
	text.WriteString(c.why())
	if unfinished := c.tracker.Unfinished(); len(unfinished) > 0 {
		text.WriteString("\nUnfinished work:\n" + lines(unfinished))
	}
	if logged := c.logTail.lines(); len(logged) > 0 {
		text.WriteString("\nThe end of the log:\n" + lines(logged))
	}
	return text.String()
}

// eventsAbout returns the Events about an object, the oldest first.
func (c *Cluster) eventsAbout(namespace, name string, matches func(corev1.ObjectReference) bool) ([]corev1.Event, error) {
	client, err := corev1client.NewForConfig(c.cluster.InProcess(testUser, user.SystemPrivilegedGroup))
	if err != nil {
		return nil, err
	}
	list, err := client.Events(namespace).List(context.Background(), metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.name", name).String(),
	})
	if err != nil {
		return nil, err
	}
	events := slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return !matches(e.InvolvedObject) })
	// Sort by resourceVersion, because many Events have the same timestamp.
	slices.SortFunc(events, func(a, b corev1.Event) int {
		return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return events, nil
}

func describeEvents(events []corev1.Event) (described []string) {
	for _, e := range events {
		described = append(described, fmt.Sprintf("%s %s: %s", e.Type, e.Reason, e.Message))
	}
	return described
}

// lines indents a list, and cuts a long one short.
func lines(all []string) string {
	switch {
	case len(all) == 0:
		return "  none"
	case len(all) > maxLines:
		all = append(all[:maxLines:maxLines], fmt.Sprintf("and %d more", len(all)-maxLines))
	}
	all = strings.Split(strings.Join(all, "\n"), "\n")
	for i, line := range all {
		all[i] = "  " + sanitize.Line(line)
	}
	return strings.Join(all, "\n")
}

// A logTail keeps the last records of a log. Each call of Write is one record. It is safe for concurrent use.
type logTail struct {
	mu      sync.Mutex
	records []string
}

func (l *logTail) Write(record []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records[max(0, len(l.records)+1-maxLines):], strings.TrimSpace(string(record)))
	return len(record), nil
}

func (l *logTail) lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}
