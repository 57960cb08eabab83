package cluster

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSelectControllers(t *testing.T) {
	all := ControllerNames()
	butDeployment := slices.DeleteFunc(ControllerNames(), func(name string) bool { return name == "deployment" })
	for list, want := range map[string][]string{
		"*":                                      all,
		"*,-attachdetach":                        all,
		"none":                                   nil,
		"*,-deployment":                          butDeployment,
		"-deployment-controller, *":              butDeployment,
		"scheduler,garbage-collector-controller": {"garbagecollector", "scheduler"},
		"-deployment":                            nil,
		"deployment,-deployment":                 {"deployment"},
	} {
		runners, err := selectControllers(strings.Split(list, ","), keys{})
		var got []string
		for _, runner := range runners {
			id, _ := runner.Describe()
			if slices.Contains(all, id.Name) && !slices.Contains(got, id.Name) { // a controller can have several runners
				got = append(got, id.Name)
			}
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q and %v, want %q", list, got, err, want)
		}
	}
	for list, want := range map[string]string{
		"*,-deploymnet":  `unknown controller "deploymnet"`,
		"-*":             `unknown controller "*"`,
		"":               `unknown controller ""`,
		"*,tokencleaner": "has no counterpart",
		"none,*":         "give it alone",
	} {
		if _, err := selectControllers(strings.Split(list, ","), keys{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", list, err, want)
		}
	}
}

func TestTheManualHasARowForEachController(t *testing.T) {
	page, err := os.ReadFile("../../docs/controllers.md")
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
	if slices.Sort(listed); !slices.Equal(listed, ControllerNames()) {
		t.Errorf("the table has %q, and the cluster %q", listed, ControllerNames())
	}
}
