package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/storage/backup"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
)

func restoreCommand() *cobra.Command {
	var dataDir string
	var into etcd.Config
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Put a backup into a data folder, or into etcd",
		Long:  `Put a backup into a data folder or an etcd that holds no cluster yet. "-" means stdin.`,
		Example: `  # Into a folder
  setpoint restore cluster.tar.gz --data-dir ./restored

  # Into etcd, for several replicas
  setpoint restore cluster.tar.gz --etcd-servers http://127.0.0.1:2379`,
		Args: oneFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkEtcdFlags(cmd.Flags()); err != nil {
				return err
			}
			saved, err := readBackup(args[0], cmd.InOrStdin())
			if err != nil {
				return err
			}
			where := dataDir
			if len(into.Servers) > 0 {
				where, err = "etcd at "+strings.Join(into.Servers, ","), cluster.RestoreEtcd(cmd.Context(), saved, into)
			} else {
				err = cluster.RestoreFolder(saved, dataDir)
			}
			if err == nil {
				cmd.PrintErrf("Restored %d objects as of %s into %s.\n", len(saved.Objects),
					saved.Taken.Format(time.RFC3339), where)
				switch {
				case len(saved.Flags) > 0 && len(into.Servers) > 0:
					cmd.PrintErrf("The cluster had the flags %q. Give them to each replica.\n", saved.Flags)
				case len(saved.Flags) > 0:
					cmd.PrintErrf("The cluster had the flags %q. The folder remembers them.\n", saved.Flags)
				case saved.IsEncrypted():
					cmd.PrintErrln("Some are encrypted: start the cluster with the --encryption-provider-config that it had.")
				}
			}
			return err
		},
	}
	flags := newFlagSet("Flags")
	flags.StringVar(&dataDir, "data-dir", datadir.Default(), "`folder` to restore into")
	addFlagSets(cmd, flags, etcdFlags(&into))
	cmd.MarkFlagsMutuallyExclusive("data-dir", "etcd-servers")
	return cmd
}

func readBackup(path string, stdin io.Reader) (backup.Backup, error) {
	if path != standardStream {
		file, err := os.Open(path)
		if err != nil {
			return backup.Backup{}, err
		}
		defer file.Close()
		stdin = file
	}
	saved, err := backup.Read(stdin)
	if err != nil {
		return saved, fmt.Errorf("cannot restore %s: %w", path, err)
	}
	return saved, nil
}
