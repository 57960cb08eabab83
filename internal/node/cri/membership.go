//go:build linux

package cri

import (
	"context"

	"github.com/setpoint/setpoint/internal/node/cri/membership"
)

// CheckAuthority returns an error if the CA certificates, in PEM, are not those of the node's cluster. Run and Join
// check this too. It is exported for a caller that can check before it starts the cluster.
func (a *Agent) CheckAuthority(bundle []byte) error { return membership.CheckAuthority(a.dir, bundle) }

// confirmCluster checks that the cluster is the one that the node belongs to, and records it in the node's folder.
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
