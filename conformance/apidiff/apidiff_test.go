package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
)

func parse(t *testing.T, text string) (obj object) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestOnlyWhatAServerMayChooseIsMasked(t *testing.T) {
	const sent = `{"metadata": {"name": "a"}, "spec": {"clusterIP": "10.96.0.7", "message": "mine"}}`
	owner := func(manager, time, field string) string {
		return `{"manager": "` + manager + `", "time": "` + time + `", "fieldsV1": {"f:` + field + `": {}}}`
	}
	owners := func(entries ...string) string {
		return `{"metadata": {"managedFields": [` + strings.Join(entries, ",") + `]}}`
	}
	for _, c := range []struct {
		name, a, b string
		agree      bool
	}{
		{"UIDs", `{"metadata": {"uid": "u1"}, "x": "of u1"}`, `{"metadata": {"uid": "u2"}, "x": "of u2"}`, true},
		{"a missing version", `{"metadata": {"name": "a", "resourceVersion": "1"}}`, `{"metadata": {"name": "a"}}`, false},
		{"allocated addresses", `{"clusterIP": "10.96.0.1"}`, `{"clusterIP": "10.96.0.2"}`, true},
		{"an address that was asked for", `{"clusterIP": "10.96.0.7"}`, `{"clusterIP": "10.96.0.2"}`, false},
		{"the server's sentences", `{"message": "one"}`, `{"message": "another"}`, true},
		{"the client's sentence", `{"message": "mine"}`, `{"message": "another"}`, false},
		{"a number and its text", `{"port": 80}`, `{"port": "80"}`, false},
		{"an empty object and none", `{"x": 1, "status": {}}`, `{"x": 1}`, false},
		{
			"the order and times of managers", owners(owner("a", "1", "x"), owner("b", "2", "y")),
			owners(owner("b", "3", "y"), owner("a", "4", "x")), true,
		},
		{"who owns a field", owners(owner("a", "1", "x")), owners(owner("b", "1", "x")), false},
		{"which field is owned", owners(owner("a", "1", "x")), owners(owner("a", "1", "y")), false},
		{
			"the items of a list", `{"kind": "PodList", "items": [{"metadata": {"name": "a"}}]}`,
			`{"kind": "PodList", "items": [{"metadata": {"name": "b"}}]}`, false,
		},
		{"the types of events", `{"events": [{"type": "ADDED"}]}`, `{"events": [{"type": "MODIFIED"}]}`, false},
	} {
		masks := newNormaliser(parse(t, sent))
		a := masks.answer(response{status: 200, body: parse(t, c.a)}, nil)
		b := masks.answer(response{status: 200, body: parse(t, c.b)}, nil)
		if a.agrees(b) != c.agree {
			t.Errorf("%s: %v and %v agree: %t", c.name, a.Object, b.Object, !c.agree)
		}
	}
}

func TestWarningsAreComparedByTheirFields(t *testing.T) {
	got := answer{Warnings: []string{
		`unknown field "spec.x"`, "spec.nodeSelector[beta.kubernetes.io/arch]: deprecated: use another",
		"v1 Endpoints is deprecated", "spec.hostnameOverride: dropped, because the feature HostnameOverride is off",
	}}.warned()
	if want := []string{"-", "spec.nodeSelector[beta.kubernetes.io/arch]", "spec.x"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDifferencesFromABaseLoseNothing(t *testing.T) {
	base := flatten(parse(t, `{"a": 1, "b": "", "c": [1, 2], "d": {}, "e": 5, "f": 6, "g": 7}`))
	for _, text := range []string{`{"a": 2, "b": "", "c": [1], "d": {}, "e": 5, "f": 6, "g": 7, "h": []}`, `{"z": 1}`} {
		whole := flatten(parse(t, text))
		if back := whole.against(base).whole(base); !maps.Equal(back, whole) {
			t.Errorf("%v came back as %v", whole, back)
		}
	}
}

func TestAnAnswerCountsOnceItIsGivenTwice(t *testing.T) {
	var all expectations
	all.note("a", answer{Status: 200})
	if all.confirmed("a") {
		t.Error("one answer confirmed itself")
	}
	all.note("b", answer{Status: 200})
	all.note("c", answer{Status: 422})
	all.note("c", answer{Status: 400})
	all.note("d", answer{Status: 500})
	for profile, counts := range map[string]bool{"a": true, "b": true, "c": false, "d": false, "e": false} {
		if got := all.confirmed(profile) && all.of(profile).counts(); got != counts {
			t.Errorf("the answer of %s counts: %t", profile, got)
		}
	}
}
