package cluster

import (
	"context"
	"fmt"
	"os"
	"strings"

	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// Security is what package serverflags makes of kube-apiserver's flags. Each field is optional.
type Security struct {
	// Tokens, Audiences and Anonymous are as in apiserver.IdentityConfig.
	Tokens    []authenticator.Token
	Audiences []string
	Anonymous *apiserverapi.AnonymousAuthConfig

	Audit      apiserver.AuditConfig
	Encryption *store.Encryption

	// Flags are for the data folder to remember. Nil says that the caller has no flags, and so cannot honour those that
	// the folder remembers.
	Flags []string
}

// checkRememberedFlags keeps a program that embeds a cluster from serving a folder without its audit log, say.
func checkRememberedFlags(opts Options) error {
	if opts.Security.Flags != nil {
		return nil
	}
	remembered, err := datadir.ReadFlags(opts.DataDir)
	if len(remembered) > 0 {
		return fmt.Errorf("%s was last started with %s, which only 'setpoint up' can honour: start it with that, or drop "+
			"each flag there by giving it an empty value", opts.DataDir, strings.Join(remembered, " "))
	}
	return err
}

// saveSecurity comes before any object is written or served. It has the folder remember the flags, and decrypts the
// key files that a restore has left encrypted, since they would otherwise outlast a rotation of the keys.
func (c *Cluster) saveSecurity(opts Options) error {
	if !c.durable {
		return nil
	}
	for _, k := range keyFiles {
		if stored, _ := os.ReadFile(c.dir.Path(k.file)); store.IsEncrypted(stored) {
			text, _ := c.keys[k.file]() // A folder's keys have been read.
			if err := c.dir.Write(k.file, text); err != nil {
				return err
			}
		}
	}
	return c.dir.WriteFlags(opts.Security.Flags)
}

// reencrypt brings what is stored in line with the configuration. A full disk must not stop the start, since only a
// running server can make room.
func (c *Cluster) reencrypt(ctx context.Context) {
	if count, err := c.store.Reencrypt(ctx); err != nil {
		c.log.Error("Some objects are still stored plain or under an older key. The next start tries again.", "err", err)
	} else if count > 0 {
		c.log.Warn("Rewrote objects as --encryption-provider-config asks", "objects", count)
	}
}
