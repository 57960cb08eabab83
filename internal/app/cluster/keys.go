package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// keyFiles are the keys that a cluster makes for itself, by their names in a data folder.
var keyFiles = []struct {
	file   datadir.File
	create func() ([]byte, error)
	check  func([]byte) error
}{
	{datadir.Authority, pki.NewAuthority, pki.CheckAuthority},
	{datadir.SigningKey, pki.NewSigningKey, pki.CheckSigningKey},
	{datadir.FrontProxyAuthority, pki.NewFrontProxyAuthority, pki.CheckAuthority},
}

// A keyring gives the text of each key, and always the same.
type keyring map[datadir.File]func() ([]byte, error)

// keysInMemory makes each key when it is first asked for.
func keysInMemory() keyring {
	ring := keyring{}
	for _, k := range keyFiles {
		ring[k.file] = sync.OnceValues(k.create)
	}
	return ring
}

// keysInEtcd has each key made by the first replica that asks for it.
func (c *Cluster) keysInEtcd(ctx context.Context) keyring {
	ring := keyring{}
	for _, k := range keyFiles {
		ring[k.file] = sync.OnceValues(func() ([]byte, error) {
			return c.store.Secret(context.WithoutCancel(ctx), string(k.file), k.create)
		})
	}
	return ring
}

// keysInFolder reads and checks all keys at once. One that is missing is made only if mayCreate says so.
// Those that were restored from an encrypted backup are still encrypted.
func keysInFolder(
	ctx context.Context, dir *datadir.Dir, encryption *store.Encryption, mayCreate func(datadir.File) bool,
) (keyring, error) {
	const remedy = "To have a new one made, which ends the credentials that depend on it, " +
		"start without the file and with --replace-missing-keys"
	ring := keyring{}
	for _, k := range keyFiles {
		path := dir.Path(k.file)
		if !dir.Has(k.file) {
			if !mayCreate(k.file) {
				return nil, fmt.Errorf("the key file %s is missing: put it back. %s", path, remedy)
			}
			text, err := k.create()
			if err == nil {
				err = dir.Write(k.file, text)
			}
			if err != nil {
				return nil, err
			}
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if text, err = encryption.DecryptKey(ctx, string(k.file), text); err != nil {
			return nil, fmt.Errorf("cannot open %s: %w", filepath.Dir(path), err)
		}
		if err := k.check(text); err != nil {
			return nil, fmt.Errorf("the key file %s is damaged (%w): restore it from a copy. %s", path, err, remedy)
		}
		ring[k.file] = func() ([]byte, error) { return text, nil }
	}
	return ring, nil
}

func (ring keyring) identity(given Credentials) (*pki.Authority, apiserver.IdentityConfig, error) {
	authority, err := loadKey(ring, datadir.Authority, pki.LoadAuthority)
	if err != nil {
		return nil, apiserver.IdentityConfig{}, err
	}
	signingKey, err := loadKey(ring, datadir.SigningKey, pki.LoadSigningKey)
	return authority, apiserver.IdentityConfig{
		SigningKey: cmp.Or(given.SigningKey, signingKey),
		Issuer:     given.Issuer,
		ClientCAs:  append([]*x509.Certificate{authority.Certificate}, given.ClientCAs...),
		FrontProxy: sync.OnceValues(func() (pki.FrontProxy, error) {
			return loadKey(ring, datadir.FrontProxyAuthority, pki.LoadFrontProxy)
		}),
	}, err
}

func loadKey[K any](ring keyring, file datadir.File, parse func([]byte) (K, error)) (key K, err error) {
	text, err := ring[file]()
	if err != nil {
		return key, err
	}
	if key, err = parse(text); err != nil {
		err = fmt.Errorf("the key %s is damaged: %w", file, err)
	}
	return key, err
}
