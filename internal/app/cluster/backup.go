package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/setpoint/setpoint/internal/storage/backup"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// writeBackup writes the objects as of one revision, the keys and the flags.
func (c *Cluster) writeBackup(to io.Writer) error {
	objects, err := c.store.Copy()
	if err != nil {
		return err
	}
	b := backup.Backup{Taken: time.Now().UTC().Truncate(time.Second), Keys: map[string][]byte{}, Flags: c.security.Flags, Copy: objects}
	for _, k := range keyFiles {
		text, err := c.keys[k.file]()
		if err != nil {
			return err
		}
		b.Keys[string(k.file)], err = c.security.Encryption.EncryptKey(context.Background(), string(k.file), text)
		if err != nil {
			return err
		}
	}
	return b.Write(to)
}

// keysOf returns the keys that a cluster needs, and none of a backup's other files.
func keysOf(b backup.Backup) (map[string][]byte, error) {
	keys := map[string][]byte{}
	for _, k := range keyFiles {
		keys[string(k.file)] = b.Keys[string(k.file)]
		if len(keys[string(k.file)]) == 0 {
			return nil, fmt.Errorf("the backup lacks the key %s", k.file)
		}
		if store.IsEncrypted(keys[string(k.file)]) { // The first start checks it.
			continue
		}
		if err := k.check(keys[string(k.file)]); err != nil {
			return nil, fmt.Errorf("the backup's key %s is damaged: %w", k.file, err)
		}
	}
	return keys, nil
}

// RestoreFolder fills a data folder that holds no cluster. If that fails, the folder is left as it was.
func RestoreFolder(b backup.Backup, folder string) (err error) {
	keys, err := keysOf(b)
	if err != nil {
		return err
	}
	dir, err := datadir.Lock(folder)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = dir.Abandon() // the first error is the one to report
		} else {
			err = dir.Unlock()
		}
	}()
	if err := dir.BeginRestore(keys); err != nil {
		return err
	}
	if err := dir.WriteFlags(b.Flags); err != nil {
		return err
	}
	return b.WriteFile(dir.Path(datadir.Store), dir.Path(datadir.Restoring))
}

// RestoreEtcd fills an etcd that holds no cluster.
func RestoreEtcd(ctx context.Context, b backup.Backup, config etcd.Config) error {
	keys, err := keysOf(b)
	if err != nil {
		return err
	}
	client, err := etcd.New(config, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer client.Close()
	return b.WriteEtcd(ctx, client, keys)
}
