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

// cgroupName names the parent cgroup of all containers. They are siblings in it, so that their CPU requests are weighed
// against each other.
const cgroupName = "setpoint"

func hasCgroupsV2() bool { return exists("/sys/fs/cgroup/cgroup.controllers") }

// cgroupParent returns the parent cgroup in the form that the runtime's cgroup driver takes. The systemd driver takes a
// slice name, which has dashes for slashes.
func cgroupParent(root string, systemd bool) string {
	parent := path.Join(root, cgroupName)
	if systemd {
		return strings.NewReplacer("-", "_", "/", "-").Replace(parent[1:]) + ".slice"
	}
	return parent
}

// removeCgroup removes the cgroup unless it is in use. It reports no error, because an empty cgroup that stays does no
// harm.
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

// stopEmptySlice stops a systemd slice only if it has no tasks, because stopping it would kill them.
func stopEmptySlice(ctx context.Context, slice string) {
	tasks, _ := exec.CommandContext(ctx, "systemctl", "show", "--value", "--property", "TasksCurrent", "--", slice).Output()
	if strings.TrimSpace(string(tasks)) == "0" {
		_ = exec.CommandContext(ctx, "systemctl", "stop", "--", slice).Run()
	}
}
