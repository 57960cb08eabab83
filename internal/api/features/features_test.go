package features

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

func TestEveryRowHasAStageForEachVersion(t *testing.T) {
	check := func(name string, row history, letters string) {
		if len(row) != len(versions) || strings.Trim(string(row), letters) != "" {
			t.Errorf("%s has the row %q, which must be %d of the letters %s", name, row, len(versions), letters)
		}
	}
	for gate, row := range gates {
		check(string(gate), row, "aAbBgGdDlL-+")
	}
	for change, row := range changes {
		check(string(change), row, "-+")
		if gates[change] != "" {
			t.Errorf("%s is both a gate and a change", change)
		}
	}
	for field, row := range fields {
		check(field, row, "-+")
	}
	for _, a := range apis {
		check(a.version, a.served, "-+b")
		if version, err := schema.ParseGroupVersion(a.version); err != nil || version.Group != "" && !slices.Contains(groups, version.Group) {
			t.Errorf("%s is no known group version", a.version)
		}
	}
	listed := slices.Concat(followed, harmless, alwaysOn, alwaysOff)
	for i, gate := range listed {
		if gates[gate] == "" || slices.Contains(listed[:i], gate) {
			t.Errorf("supported.go has %s twice, or it is no gate", gate)
		}
	}
}

func parse(version, commandLine string) (Set, error) {
	config, flags := Config{Version: version}, pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	if err := flags.Parse(strings.Fields(commandLine)); err != nil {
		return Set{}, err
	}
	return New(config)
}

func TestSettingsAreTakenOrRefusedAsUpstreamDoes(t *testing.T) {
	for _, c := range []struct{ version, flags, want string }{
		{"", "", "1.37"},
		{"v1.33.9", "", "1.33"},
		{"1.36.x", "", "1.36"},
		{"1.30", "", `cannot be Kubernetes "1.30": choose a version from 1.31 to 1.37`},
		{"1", "", "cannot be Kubernetes"},
		{"1.34", "--feature-gates=ImageVolume=true --feature-gates=kube:EnvFiles=true", "1.34 with EnvFiles=true,ImageVolume=true"},
		{"1.36", "--feature-gates=ImageVolume=true,", "1.36"},
		{"1.36", "--feature-gates=ImageVolume=false", "cannot set feature gate ImageVolume to false, feature is locked to true"},
		{"1.33", "--feature-gates=EnvFiles=false", "unrecognized feature gate: EnvFiles"},
		{"1.34", "--feature-gates=AppArmor=true", "unrecognized feature gate: AppArmor"},
		{"", "--feature-gates=PodGeneration=false", "unrecognized feature gate: PodGeneration"},
		{"", "--feature-gates=EnvFiles", "EnvFiles must be set to true or false"},
		{"", "--runtime-config=batch/v1=false,api/v1/pods", "1.37 with batch/v1=false,v1/pods=true"},
		{"", "--runtime-config=example.com/v1=true", "unknown api groups example.com"},
		{"", "--runtime-config=batch=false", "invalid key batch"},
		{"", "--runtime-config=batch/v1=no", "batch/v1 must be set to true or false"},
	} {
		set, err := parse(c.version, c.flags)
		if err == nil && set.String() != c.want || err != nil && (!strings.Contains(err.Error(), c.want) || c.want[0] == '1') {
			t.Errorf("%s %s gives %v, %v: want %s", c.version, c.flags, set, err, c.want)
		}
	}
}

func TestAGateOverridesItsStage(t *testing.T) {
	set := MustNew("1.34", "AllAlpha=true", "EnvFiles=false", "AllBeta=false")
	got := map[Feature]bool{}
	want := map[Feature]bool{HostnameOverride: true, EnvFiles: false, JobManagedBy: false, SidecarContainers: true, HPAGeneration: false}
	for gate := range want {
		got[gate] = set.Enabled(gate)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestServes(t *testing.T) {
	for _, c := range []struct {
		version, flags, api, route string
		want                       bool
	}{
		{"1.31", "", "flowcontrol.apiserver.k8s.io/v1beta3", "flowschemas/status", true},
		{"1.32", "--runtime-config=api/all=true", "flowcontrol.apiserver.k8s.io/v1beta3", "flowschemas", false},
		{"1.32", "", "v1", "pods/resize", false},
		{"1.32", "--feature-gates=InPlacePodVerticalScaling=true", "v1", "pods/resize", true},
		{"1.31", "--feature-gates=InPlacePodVerticalScaling=true", "v1", "pods/resize", false},
		{"1.33", "--runtime-config=api/beta=true", "resource.k8s.io/v1beta2", "deviceclasses", false},
		{"1.33", "--runtime-config=api/beta=true --feature-gates=DynamicResourceAllocation=true", "resource.k8s.io/v1beta2", "deviceclasses", true},
		{"1.34", "--feature-gates=DynamicResourceAllocation=false", "resource.k8s.io/v1", "deviceclasses", false},
		{"", "--runtime-config=batch/v1=false", "batch/v1", "jobs/status", false},
		{"", "--runtime-config=batch/v1=false,batch/v1/jobs=true", "batch/v1", "jobs", true},
		{"", "--runtime-config=api/all=false,v1=true", "v1", "pods", true},
		{"", "--runtime-config=api/all=false,v1=true", "apps/v1", "deployments", false},
		{"", "--runtime-config=batch/v1beta1=true", "batch/v1beta1", "cronjobs", false},
	} {
		set, err := parse(c.version, c.flags)
		version, _ := schema.ParseGroupVersion(c.api)
		if got := set.Serves(version, c.route); err != nil || got != c.want {
			t.Errorf("%s %s serves %s/%s: %t (%v)", c.version, c.flags, c.api, c.route, got, err)
		}
	}
}

func TestOnlyGatesThatWouldChangeAnswersAreRefused(t *testing.T) {
	for _, c := range []struct {
		gates   string
		ignored Ignored
		want    string
	}{
		{"HPAScaleToZero=false,MemoryQoS=false,CBORServingAndStorage=false,ComponentFlagz=false", "", ""},
		{"CBORServingAndStorage=true,OpenAPIEnums=false", "", IgnoreVariable + "=CBORServingAndStorage,OpenAPIEnums"},
		{"CBORServingAndStorage=true,OpenAPIEnums=false", "audit-webhook-mode, OpenAPIEnums", "gates CBORServingAndStorage=true, so"},
		{"AllAlpha=true", "*", ""},
	} {
		err := MustNew("", strings.Split(c.gates, ",")...).CheckGates(c.ignored)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, ignoring %q: %v, want %q", c.gates, c.ignored, err, c.want)
		}
	}
}

func TestOfServer(t *testing.T) {
	for want, server := range map[string]version.Info{
		"1.31":                    {GitVersion: "v1.29.3"},
		"1.33":                    {GitVersion: "v1.36.1", EmulationMajor: "1", EmulationMinor: "33"},
		"1.34 with EnvFiles=true": {GitVersion: "v1.34.0-eks-1"},
		"1.37":                    {GitVersion: "v1.40.0"},
	} {
		if got := OfServer(&server, map[string]bool{"EnvFiles": true, "NoSuchGate": true}); got.String() != want {
			t.Errorf("%v is %s, want %s", server, got, want)
		}
	}
}

// A gate is called followed only if the product's code, or the table of APIs, asks for it.
func TestFollowedGatesAreAskedFor(t *testing.T) {
	asked, mention := map[Feature]bool{}, regexp.MustCompile(`features\.(\w+)`)
	for _, a := range apis {
		asked[a.gate] = true
	}
	err := filepath.WalkDir(filepath.Join("..", ".."), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		for _, match := range mention.FindAllSubmatch(text, -1) {
			asked[Feature(match[1])] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, gate := range followed {
		if !asked[gate] {
			t.Errorf("%s is listed as followed, and nothing asks for it", gate)
		}
	}
}
