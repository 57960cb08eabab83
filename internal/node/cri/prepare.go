//go:build linux

package cri

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/setpoint/setpoint/internal/node/cri/images"
	"github.com/setpoint/setpoint/internal/node/cri/network"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
)

// Prepare checks that the machine has everything that a node needs. Its error says how to supply the first thing that
// is missing. Only after these checks does it create and lock the node's folder.
func Prepare(ctx context.Context, config Config) (_ *Agent, err error) {
	if err := cmp.Or(config.Validate(), checkPrivileges()); err != nil {
		return nil, err
	}
	a := &Agent{config: config, log: config.Log}
	if a.runtime, err = connectRuntime(ctx, config.RuntimeEndpoint); err != nil {
		return nil, err
	}
	if err := a.openDir(ctx); err != nil {
		return nil, errors.Join(err, a.runtime.close())
	}
	return a, nil
}

func checkPrivileges() error {
	if os.Geteuid() != 0 {
		return errors.New("running containers needs root: use sudo")
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return err
	}
	if needed := uint32(1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN); held[0].Effective&needed != needed {
		return errors.New("running containers needs the capabilities SYS_ADMIN and NET_ADMIN: " +
			"run on the machine itself, or in a privileged container")
	}
	return nil
}

func (a *Agent) openDir(ctx context.Context) (err error) {
	confDir, err := filepath.Abs(cmp.Or(a.config.CNIConfDir, a.runtime.cniConfDir))
	if err := cmp.Or(err, a.checkNetwork(confDir)); err != nil {
		return err
	}
	if a.dir, err = nodedir.Open(a.config.Dir); err != nil {
		return err
	}
	old := a.dir.Record
	a.dir.Record = nodedir.Record{
		Format:          old.Format,
		Claims:          cmp.Or(old.Claims, rand.Text()),
		Node:            a.Name(),
		RuntimeEndpoint: a.runtime.endpoint,
		CNIConfDir:      confDir,
		CgroupParent:    cgroupParent(a.config.CgroupRoot, a.runtime.systemd),
		Cluster:         old.Cluster,
	}
	err = network.CheckFree(a.dir.Path)
	if err == nil && old.Node != "" && old != a.dir.Record {
		err = fmt.Errorf("this machine was set up as the node %s, with the runtime %s, "+
			"CNI configuration in %s and the cgroup %s: give the flags for those, "+
			"or run 'setpoint node reset --keep-volumes' first",
			old.Node, old.RuntimeEndpoint, old.CNIConfDir, old.CgroupParent)
	}
	if err == nil {
		a.images, err = images.Open(ctx, a.runtime.images, a.dir.PrivateImages())
	}
	// Save only a change, so that the agent can restart on a full disk.
	if err == nil && old != a.dir.Record {
		err = a.dir.Save()
	}
	if err != nil {
		if old.Claims == "" {
			a.dir.RemoveIfEmpty()
		}
		return errors.Join(err, a.dir.Close())
	}
	if chain := network.FindForwardDropChain(ctx); chain != "" {
		a.log.Warn("A firewall drops forwarded packets unless it has a rule for them, "+
			"so Pods may not reach each other: docs/nodes.md has the rules to add", "chain", chain)
	}
	return nil
}

func (a *Agent) checkNetwork(confDir string) error {
	if _, err := exec.LookPath("nft"); err != nil {
		return errors.New("the program nft is missing: install the package nftables")
	}
	if !a.config.PodNetwork || network.ThirdPartyConfig(confDir) != "" {
		return nil
	}
	missing := slices.DeleteFunc(slices.Clone(network.Plugins), func(plugin string) bool {
		return slices.ContainsFunc(a.runtime.cniBinDirs, func(dir string) bool { return exists(filepath.Join(dir, plugin)) })
	})
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("the CNI plugins %s are not in %s, where %s looks for them: "+
		"install the package containernetworking-plugins, and point the runtime at its folder if that is another",
		strings.Join(missing, ", "), strings.Join(a.runtime.cniBinDirs, " or "), a.runtime.name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
