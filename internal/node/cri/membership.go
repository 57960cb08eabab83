//go:build linux

package cri

import (
	"context"

	"github.com/setpoint/setpoint/internal/node/cri/membership"
)

// CheckAuthority refuses a cluster that is not the node's, by its certificate authorities in PEM. Run and Join do so
// too: this is for a caller that can ask before it starts the cluster.
func (a *Agent) CheckAuthority(bundle []byte) error { return membership.CheckAuthority(a.dir, bundle) }

// confirmCluster checks that the cluster is the node's, and records it.
func (a *Agent) confirmCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	met, err := membership.Check(ctx, a.dir, a.client.CoreV1(), a.authorities)
	if err != nil {
		return err
	}
	// A full disk must not stop the node, which is needed to delete what fills it.
	if err := a.dir.SaveCluster(met); err != nil {
		a.log.Warn("Cannot record the node's cluster", "err", err)
	}
	return nil
}
