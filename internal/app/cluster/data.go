package cluster

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// claimFolderAndPort locks an existing folder first, so that a second start reports the running cluster and not a
// taken port. It creates a new folder last, so that a taken port leaves none behind.
func (c *Cluster) claimFolderAndPort(opts Options) error {
	claims := []func(Options) error{c.listen, c.lockFolder}
	if datadir.Exists(opts.DataDir) {
		slices.Reverse(claims)
	}
	for _, claim := range claims {
		if err := claim(opts); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) lockFolder(opts Options) (err error) {
	if opts.DataDir == "" {
		return nil
	}
	if c.dir, err = datadir.Lock(opts.DataDir); err == nil {
		c.closers = append(c.closers, c.releaseFolder)
	}
	return err
}

func (c *Cluster) releaseFolder() error {
	if !c.started {
		return c.dir.Abandon()
	}
	return c.dir.Unlock()
}

// openData opens the keys and the store. A folder's other files are checked first, since an open store may write
// at once, to delete Events that have expired.
func (c *Cluster) openData(
	ctx context.Context, opts Options,
) (authority *pki.Authority, identity apiserver.IdentityConfig, err error) {
	loadKeys := func() (err error) {
		if authority, identity, err = c.keys.identity(opts.Credentials); err == nil && opts.LocalNode != nil {
			err = opts.LocalNode.CheckAuthority(authority.CertificatePEM())
		}
		return err
	}
	c.security = opts.Security
	openStore := func() error { return c.openStore(ctx, opts) }
	var steps []func() error
	switch {
	case len(opts.Etcd.Servers) > 0:
		c.keys = c.keysInEtcd(ctx)
		steps = []func() error{openStore, loadKeys}
	case c.dir != nil && !opts.InMemory:
		c.durable = true
		steps = []func() error{func() error { return c.openFolder(ctx, opts) }, loadKeys, openStore}
	default:
		c.keys = keysInMemory()
		steps = []func() error{loadKeys, openStore}
	}
	for _, step := range append(steps, c.prepareFolder) {
		if err := step(); err != nil {
			return nil, apiserver.IdentityConfig{}, err
		}
	}
	identity.Tokens, identity.Audiences = opts.Security.Tokens, opts.Security.Audiences
	identity.Anonymous = opts.Security.Anonymous
	return authority, identity, nil
}

// openFolder refuses a folder that holds only part of a cluster, and reads its keys and settings.
func (c *Cluster) openFolder(ctx context.Context, opts Options) error {
	if err := checkRememberedFlags(opts); err != nil {
		return err
	}
	isNew, err := c.dir.BeginStart()
	if err != nil {
		return err
	}
	if isNew { // so that a cluster whose start is killed does not pass for one that has no nodes
		c.isNew = true
		if err := c.dir.WriteSettings(c.decideSettings(opts, NodeCounts{})); err != nil {
			return err
		}
	}
	if c.remembered, err = datadir.ReadSettings(opts.DataDir); err != nil {
		return err
	}
	c.keys, err = keysInFolder(ctx, c.dir, opts.Security.Encryption, func(file datadir.File) bool {
		// Beside format 1, the key for aggregated servers was made only when there was one.
		return isNew || opts.ReplaceMissingKeys ||
			file == datadir.FrontProxyAuthority && store.HasFormat1(c.dir.Path(datadir.Store))
	})
	return err
}

func (c *Cluster) openStore(ctx context.Context, opts Options) (err error) {
	storeOptions := store.Options{Log: c.log, Encryption: opts.Security.Encryption, Unsynced: opts.Unsynced}
	if len(opts.Etcd.Servers) > 0 {
		if storeOptions.Etcd, err = etcd.New(opts.Etcd, c.log); err != nil {
			return err
		}
		c.onClose(storeOptions.Etcd.Close)
	}
	existed := c.durable && c.dir.Has(datadir.Store)
	if c.durable {
		storeOptions.Path = c.dir.Path(datadir.Store)
	}
	if c.store, err = store.Open(ctx, storeOptions); err != nil {
		return err
	}
	c.onClose(c.store.Close)
	if existed {
		c.dir.Keep()
	}
	c.isNew = !existed && !c.store.IsShared()
	return nil
}

// prepareFolder is the last check of a start, and makes its first change to an existing folder.
func (c *Cluster) prepareFolder() error {
	if c.dir == nil {
		return nil
	}
	err := c.dir.CheckRoom()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		c.store.ReleaseReserve()
		err = c.dir.CheckRoom()
	}
	if err != nil {
		return err
	}
	return c.dir.Remove(datadir.Kubeconfig) // a killed cluster's, which would say "ready" too early
}
