//go:build linux

package cri

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCgroupParentSuitsTheDriver(t *testing.T) {
	for root, want := range map[string][2]string{
		"/":          {"/setpoint", "setpoint.slice"},
		"/my-pods/a": {"/my-pods/a/setpoint", "my_pods-a-setpoint.slice"},
	} {
		if got := [2]string{cgroupParent(root, false), cgroupParent(root, true)}; got != want {
			t.Errorf("below %s: got %q, want %q", root, got, want)
		}
	}
}

// The machines of the e2e tests have no systemd, so a script answers for it.
func TestOnlyAnEmptySliceIsStopped(t *testing.T) {
	const systemctl = `#!/bin/sh
case $1 in
show) echo "$TASKS" ;;
stop) printf %s "$3" >"$PATH/stopped" ;;
esac`
	for tasks, want := range map[string]string{"0": "setpoint.slice", "2": "", "[not set]": ""} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		t.Setenv("TASKS", tasks)
		if err := os.WriteFile(filepath.Join(dir, "systemctl"), []byte(systemctl), 0o755); err != nil {
			t.Fatal(err)
		}
		removeCgroup(t.Context(), "setpoint.slice")
		if stopped, _ := os.ReadFile(filepath.Join(dir, "stopped")); string(stopped) != want {
			t.Errorf("with %s tasks: stopped %q, want %q", tasks, stopped, want)
		}
	}
}
