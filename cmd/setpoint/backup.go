package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/base/atomicfile"
	"github.com/setpoint/setpoint/internal/storage/backup"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// standardStream as a file's name means stdin or stdout.
const standardStream = "-"

func oneFile(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one file, or %s for a pipe (see '%s --help')", standardStream, cmd.CommandPath())
	}
	return nil
}

func backupCommand() *cobra.Command {
	var kubeconfig string
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a running cluster to a file",
		Long: `Save all objects of a running cluster as of one instant, and its keys, to a new file. "-" means stdout.

The file is not encrypted. Whoever can read it has every Secret, and can act as the cluster's administrator.`,
		Example: `  setpoint backup cluster.tar.gz`,
		Args:    oneFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := findCluster(kubeconfig, "")
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			var saved backup.Backup
			save := func(to io.Writer) (err error) {
				saved, err = download(ctx, config, to)
				return err
			}
			if args[0] == standardStream {
				err = save(cmd.OutOrStdout())
			} else {
				err = createWhole(args[0], save)
			}
			if err == nil {
				cmd.PrintErrf("Saved %d objects as of revision %d.\n", len(saved.Objects), saved.Revision)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "`file` that names the cluster (default $KUBECONFIG, or the local cluster)")
	return cmd
}

// download reads the backup as it passes, so that only one that can be restored counts as taken.
func download(ctx context.Context, config *rest.Config, to io.Writer) (backup.Backup, error) {
	connection, err := rest.HTTPClientFor(config) // one of its own, since discovery's has a time-out
	if err != nil {
		return backup.Backup{}, err
	}
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, connection)
	if err != nil {
		return backup.Backup{}, err
	}
	body, err := client.RESTClient().Get().AbsPath(apiserver.BackupPath).Stream(ctx)
	if apierrors.IsNotFound(err) {
		return backup.Backup{}, fmt.Errorf("the server at %s is no Setpoint", config.Host)
	} else if err != nil {
		return backup.Backup{}, fmt.Errorf("cannot get a backup: %w", err)
	}
	defer body.Close()
	saved, err := backup.Read(io.TeeReader(body, to))
	if err != nil {
		return saved, fmt.Errorf("cannot save the backup: %w", err)
	}
	return saved, nil
}

// createWhole makes a private file that appears only once it is on disk, and replaces none.
func createWhole(path string, write func(io.Writer) error) error {
	exists := fmt.Errorf("%s exists: name a new file", path)
	if _, err := os.Lstat(path); err == nil {
		return exists
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err := cmp.Or(write(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); errors.Is(err, os.ErrExist) {
		return exists
	} else if err != nil { // some file systems have no links
		if err := os.Rename(draft.Name(), path); err != nil {
			return err
		}
	}
	return atomicfile.SyncFolder(filepath.Dir(path))
}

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
				cmd.PrintErrf("Restored %d objects as of %s into %s.\n", len(saved.Objects), saved.Taken.Format(time.RFC3339), where)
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

// etcdPasswordVariable has no flag, because other users of a machine can read a command line.
const etcdPasswordVariable = "SETPOINT_ETCD_PASSWORD" //nolint:gosec // it is the name and not the password

func etcdFlags(config *etcd.Config) *pflag.FlagSet {
	flags := newFlagSet("etcd")
	flags.StringSliceVar(&config.Servers, "etcd-servers", nil, "client `URLs` of the etcd members that hold the data and the keys")
	flags.StringVar(&config.CAFile, "etcd-cafile", "", "`file` with the CA of their certificates")
	flags.StringVar(&config.CertFile, "etcd-certfile", "", "`file` with the certificate to present to them")
	flags.StringVar(&config.KeyFile, "etcd-keyfile", "", "`file` with its key")
	flags.StringVar(&config.User, "etcd-user", "", "`name` to log in with, if etcd has authentication enabled")
	flags.StringVar(&config.PasswordFile, "etcd-password-file", "", "`file` with its password (default: the value of $"+etcdPasswordVariable+")")
	config.Password = os.Getenv(etcdPasswordVariable)
	flags.StringVar(&config.Prefix, "etcd-prefix", etcd.DefaultPrefix, "`prefix` of all keys")
	return flags
}

// checkEtcdFlags keeps a script whose list of servers came out empty from using a folder instead.
func checkEtcdFlags(flags *pflag.FlagSet) (err error) {
	if servers, _ := flags.GetStringSlice("etcd-servers"); len(servers) == 0 {
		flags.Visit(func(given *pflag.Flag) {
			if strings.HasPrefix(given.Name, "etcd-") {
				err = fmt.Errorf("--%s is given, and --etcd-servers names no server", given.Name)
			}
		})
	}
	return err
}
