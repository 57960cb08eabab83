package builtin

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func namesOf(s Selection) (names []string) {
	for _, c := range s.Controllers {
		names = append(names, c.Name)
	}
	return names
}

func allBut(names ...string) []string {
	return slices.DeleteFunc(Names(), func(name string) bool { return slices.Contains(names, name) })
}

func TestAStandaloneProcessSimulatesNothingAndNamesItsMissingFlags(t *testing.T) {
	s, err := Select(nil, Config{Standalone: true, RootCA: []byte("a CA")})
	lacking := []string{"csrsigning", "nodeipam", "serviceaccount-token"}
	if want := allBut(append(lacking, "bootstrapsigner", "tokencleaner", "local-provisioner", "scheduler", "service",
		"simulated-provisioner")...); err != nil || !slices.Equal(namesOf(s), want) {
		t.Errorf("got %q and %v, want %q", namesOf(s), err, want)
	}
	if got := slices.Sorted(maps.Keys(s.MissingFlags)); !slices.Equal(got, lacking) {
		t.Errorf("%q lack something, want %q", got, lacking)
	}
}

func TestUpstreamsNameSimulatesNoLoadBalancerOnAnotherCluster(t *testing.T) {
	for _, name := range []string{"service", "service-lb-controller"} {
		if _, err := Select([]string{"*", name}, Config{Standalone: true}); err == nil ||
			!strings.Contains(err.Error(), "cloud provider") {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
	s, err := Select([]string{"simulated-load-balancer", "-service"}, Config{Standalone: true})
	if err != nil || !slices.Equal(namesOf(s), []string{"service"}) {
		t.Errorf("got %q and %v, want the controller that was named", namesOf(s), err)
	}
}

func TestAStandaloneProcessTakesEachNameThatItLists(t *testing.T) {
	if _, err := Select(StandaloneNames(), Config{Standalone: true}); err != nil {
		t.Error(err)
	}
}

func TestSelect(t *testing.T) {
	usual, butDeployment := allBut("bootstrapsigner", "tokencleaner"), allBut("bootstrapsigner", "tokencleaner", "deployment")
	for list, want := range map[string][]string{
		"*":                                      usual,
		"*,-route":                               usual,
		"*,bootstrapsigner,tokencleaner":         Names(),
		"none":                                   nil,
		"*,-deployment":                          butDeployment,
		"-deployment-controller, *":              butDeployment,
		"scheduler,garbage-collector-controller": {"garbagecollector", "scheduler"},
		"-deployment":                            nil,
		"deployment,-deployment":                 {"deployment"},
	} {
		if s, err := Select(strings.Split(list, ","), Config{}); err != nil || !slices.Equal(namesOf(s), want) {
			t.Errorf("%s: got %q and %v, want %q", list, namesOf(s), err, want)
		}
	}
	for list, want := range map[string]string{
		"*,-deploymnet": `unknown controller "deploymnet"`,
		"-*":            `unknown controller "*"`,
		"":              `unknown controller ""`,
		"*,route":       "has no counterpart",
		"none,*":        "give it alone",
	} {
		if _, err := Select(strings.Split(list, ","), Config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", list, err, want)
		}
	}
}

func TestTheManualHasARowForEachController(t *testing.T) {
	page, err := os.ReadFile("../../../docs/controllers.md")
	if err != nil {
		t.Fatal(err)
	}
	var listed []string
	for line := range strings.Lines(string(page)) {
		if cell, isRow := strings.CutPrefix(line, "| `"); isRow {
			cell, _, _ = strings.Cut(cell, "` |")
			listed = append(listed, strings.Split(cell, "`, `")...)
		}
	}
	if slices.Sort(listed); !slices.Equal(listed, Names()) {
		t.Errorf("the table has %q, and the cluster %q", listed, Names())
	}
}
