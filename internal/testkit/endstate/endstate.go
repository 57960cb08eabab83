// Package endstate compares the final states of two runs of a test. It masks what differs in every run: times, UIDs,
// addresses and generated names.
package endstate

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/testkit/settle"
)

// A State is the objects, and the resources outside the cluster, that a run has ended with.
type State struct {
	items []item
	// generated maps each name that the server generated to its placeholder, such as "web-*".
	generated map[string]string
}

// An item is an object, or a resource outside the cluster.
type item struct {
	kind, name string
	fields     fieldpaths.Fields
	secret     bool
}

// assigned lists the fields whose values the cluster chooses, or that count the steps that led to the state.
var assigned = []string{
	"metadata.annotations.deployment.kubernetes.io/revision", "metadata.annotations.deprecated.daemonset.template.generation",
	"spec.nodeName", "spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort", "spec.volumeName",
}

var assignedAnywhere = regexp.MustCompile(`\.(nodePort|resourceVersion)$|kube-api-access-`)

// Of returns the state of the objects that a wanted writer has written, without the ignored fields. It leaves out
// what only the built-in controllers wrote, which follows from those objects and may differ in its details.
func Of(entries []settle.Entry, wanted func(writer string) bool, ignored []string) State {
	state := State{generated: map[string]string{}}
	for _, entry := range entries {
		if prefix := entry.Object.(metav1.Object).GetGenerateName(); prefix != "" {
			state.generated[entry.Name] = prefix + "*"
		}
		if !slices.ContainsFunc(entry.Writers, wanted) {
			continue
		}
		fields := fieldpaths.Of(entry.Object)
		fields.Drop(slices.Concat(assigned, ignored)...)
		if _, custom := entry.Object.(runtime.Unstructured); !custom && !slices.ContainsFunc(entry.StatusWriters, wanted) {
			fields.Drop("status")
		}
		maps.DeleteFunc(fields, func(path, _ string) bool { return assignedAnywhere.MatchString(path) })
		generation := fmt.Sprint(entry.Object.(metav1.Object).GetGeneration())
		// The number of generations may differ between runs. Only whether the status is up to date is compared.
		for path, seen := range fields {
			if strings.HasSuffix(path, ".observedGeneration") {
				fields[path] = map[bool]string{true: "current", false: "behind"}[seen == generation]
			}
		}
		state.items = append(state.items, item{
			path.Join(entry.Namespace, entry.Resource.String()), entry.Name, fields, entry.IsSecret(),
		})
	}
	return state
}

// AddOutside adds resources outside the cluster, of which only the names are compared.
func (s *State) AddOutside(kind string, names []string) {
	for _, name := range names {
		s.items = append(s.items, item{kind: "outside the cluster: " + kind, name: name})
	}
}

// An Expectation is a state, together with the names and fields in it that differ from run to run.
type Expectation struct {
	state        State
	randomNames  map[string]bool     // by kind
	randomFields map[string][]string // by item
}

// Expect returns the expectation that two undisturbed runs give. Whatever differs between them counts as random.
func Expect(a, b State) Expectation {
	e := Expectation{a, map[string]bool{}, map[string][]string{}}
	first, second := e.normalise(a), e.normalise(b)
	for _, name := range namesIn(first, second) {
		if len(first[name]) != len(second[name]) {
			e.randomNames[slices.Concat(first[name], second[name])[0].kind] = true
		}
	}
	first, second = e.normalise(a), e.normalise(b)
	for name, alike := range first {
		for i := range min(len(alike), len(second[name])) {
			e.randomFields[name] = append(e.randomFields[name],
				fieldpaths.Differing(alike[i].fields, second[name][i].fields)...)
		}
	}
	return e
}

// Differences returns a line for each way in which a state is not as expected.
func (e Expectation) Differences(state State) (lines []string) {
	want, got := e.normalise(e.state), e.normalise(state)
	for _, name := range namesIn(want, got) {
		if len(got[name]) != len(want[name]) {
			lines = append(lines, fmt.Sprintf("%s: found %d, want %d", name, len(got[name]), len(want[name])))
			continue
		}
		for i, wanted := range want[name] {
			found := got[name][i].fields
			for _, path := range fieldpaths.Differing(wanted.fields, found) {
				lines = append(lines, fmt.Sprintf("%s: %s is %s, want %s", name, path, found.Show(path, wanted.secret),
					wanted.fields.Show(path, wanted.secret)))
			}
		}
	}
	return lines
}

func namesIn(a, b map[string][]item) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

var (
	uid       = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)`)
	word      = regexp.MustCompile(`[\w.-]*\w`)
)

// normalise masks what is random, and groups the items that then have the same name.
func (e Expectation) normalise(s State) map[string][]item {
	placeholders := maps.Clone(s.generated)
	for _, t := range s.items {
		if e.randomNames[t.kind] {
			placeholders[t.name] = cmp.Or(placeholders[t.name], "*")
		}
	}
	mask := func(text string) string {
		if placeholder, whole := placeholders[text]; whole {
			return placeholder
		}
		text = timestamp.ReplaceAllString(text, "(time)")
		text = word.ReplaceAllStringFunc(text, func(w string) string { return cmp.Or(placeholders[w], w) })
		return uid.ReplaceAllString(text, "(uid)")
	}
	grouped := map[string][]item{}
	for _, t := range s.items {
		name, masked := t.kind+"/"+mask(t.name), fieldpaths.Fields{}
		for path, value := range t.fields {
			masked[mask(path)] = mask(value)
		}
		masked.Drop(e.randomFields[name]...)
		t.fields = masked
		grouped[name] = append(grouped[name], t)
	}
	for _, alike := range grouped {
		slices.SortFunc(alike, func(a, b item) int { return strings.Compare(fmt.Sprint(a.fields), fmt.Sprint(b.fields)) })
	}
	return grouped
}
