//go:build linux

package cri

import (
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// cgroupName is that of the one that holds all containers side by side, so that their CPU requests weigh against each other.
const cgroupName = "setpoint"

func hasCgroupsV2() bool { return exists("/sys/fs/cgroup/cgroup.controllers") }

// cgroupParent is in the form that the runtime's driver takes. systemd spells a path with dashes.
func cgroupParent(root string, systemd bool) string {
	parent := path.Join(root, cgroupName)
	if systemd {
		return strings.NewReplacer("-", "_", "/", "-").Replace(parent[1:]) + ".slice"
	}
	return parent
}

// removeCgroup leaves one that is in use. An empty one that stays does no harm, so it reports no error.
func removeCgroup(ctx context.Context, parent string) {
	if !strings.HasPrefix(parent, "/") {
		stopEmptySlice(ctx, parent)
		return
	}
	hierarchies, _ := filepath.Glob("/sys/fs/cgroup/*")
	if hasCgroupsV2() {
		hierarchies = []string{"/sys/fs/cgroup"}
	}
	for _, hierarchy := range hierarchies {
		_ = os.Remove(filepath.Join(hierarchy, parent))
	}
}

// stopEmptySlice looks first, because systemd would end whatever else runs in it.
func stopEmptySlice(ctx context.Context, slice string) {
	tasks, _ := exec.CommandContext(ctx, "systemctl", "show", "--value", "--property", "TasksCurrent", "--", slice).Output()
	if strings.TrimSpace(string(tasks)) == "0" {
		_ = exec.CommandContext(ctx, "systemctl", "stop", "--", slice).Run()
	}
}
