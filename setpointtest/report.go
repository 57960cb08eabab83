package setpointtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A report shows so many of each.
const (
	mostLines  = 20
	mostEvents = 5
)

// report says how things stand, after a failure.
func (c *Cluster) report() string {
	var text strings.Builder
	text.WriteString("Unsettled objects:")
	shown := 0
	for _, entry := range c.ledger.Entries() {
		signs := entry.Unsettled()
		if len(signs) == 0 {
			continue
		}
		if shown++; shown > mostLines {
			text.WriteString("\n  and more")
			break
		}
		fmt.Fprintf(&text, "\n  %s %s", entry.Key, printable(strings.Join(signs, "; ")))
		uid := entry.Object.(metav1.Object).GetUID()
		events, _ := c.eventsAbout(entry.Namespace, entry.Name, func(about corev1.ObjectReference) bool { return about.UID == uid }) // the rest is of use without them
		for _, line := range describeEvents(events[max(0, len(events)-mostEvents):]) {
			text.WriteString("\n      " + printable(line))
		}
	}
	if shown == 0 {
		text.WriteString(" none")
	}
	if unfinished := c.ledger.Unfinished(); len(unfinished) > 0 {
		text.WriteString("\nUnfinished work:\n" + lines(unfinished))
	}
	if logged := c.logTail.lines(); len(logged) > 0 {
		text.WriteString("\nThe end of the log:\n" + lines(logged))
	}
	return text.String()
}

// eventsAbout returns the oldest first.
func (c *Cluster) eventsAbout(namespace, name string, matches func(corev1.ObjectReference) bool) ([]corev1.Event, error) {
	client, err := corev1client.NewForConfig(c.cluster.InProcess(testUser, user.SystemPrivilegedGroup))
	if err != nil {
		return nil, err
	}
	list, err := client.Events(namespace).List(context.Background(), metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.name", name).String()})
	if err != nil {
		return nil, err
	}
	events := slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return !matches(e.InvolvedObject) })
	slices.SortFunc(events, func(a, b corev1.Event) int { // by their latest write, since many share a second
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
	case len(all) > mostLines:
		all = append(all[:mostLines:mostLines], fmt.Sprintf("and %d more", len(all)-mostLines))
	}
	return "  " + strings.ReplaceAll(printable(strings.Join(all, "\n")), "\n", "\n  ")
}

// printable keeps what objects say from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// A logTail keeps the last records of a log. Each Write is one.
type logTail struct {
	mu      sync.Mutex
	records []string
}

func (l *logTail) Write(record []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records[max(0, len(l.records)+1-mostLines):], strings.TrimSpace(string(record)))
	return len(record), nil
}

func (l *logTail) lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}
