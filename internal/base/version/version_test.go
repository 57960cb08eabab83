package version

import (
	"os"
	"regexp"
	"testing"
)

func TestKubernetesVersionMatchesGoMod(t *testing.T) {
	goMod, err := os.ReadFile("../../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	required := regexp.MustCompile(`k8s\.io/apiserver v0(\.\S+)`).FindSubmatch(goMod)
	if got, want := Kubernetes().GitVersion, "v1"+string(required[1])+"+setpoint"; got != want {
		t.Errorf("the version is %s, and go.mod makes it %s", got, want)
	}
}
