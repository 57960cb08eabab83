package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/base/atomicfile"
	"github.com/setpoint/setpoint/internal/storage/backup"
)

// standardStream is the file name that stands for stdin or stdout.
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

Whoever can read the file has every Secret, and can act as the cluster's administrator, unless the cluster
has an --encryption-provider-config for Secrets. Then the file is of no use without that configuration.`,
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
				err = createAtomically(args[0], save)
			}
			if err == nil {
				cmd.PrintErrf("Saved %d objects as of revision %d.\n", len(saved.Objects), saved.Revision)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "",
		"`file` that names the cluster (default $KUBECONFIG, or the local cluster)")
	return cmd
}

// download parses the backup while it copies it, so that it succeeds only for a backup that can be restored.
func download(ctx context.Context, config *rest.Config, to io.Writer) (backup.Backup, error) {
	// The discovery client's own HTTP client has a time-out, which a large backup could exceed.
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return backup.Backup{}, err
	}
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, connection)
	if err != nil {
		return backup.Backup{}, err
	}
	body, err := client.RESTClient().Get().AbsPath(apiserver.BackupPath).Stream(ctx)
	if apierrors.IsNotFound(err) {
		return backup.Backup{}, fmt.Errorf("the server at %s is not a Setpoint server", config.Host)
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

// createAtomically writes a file that only its owner can read. The file appears only once it is complete and on disk,
// and an existing file is not replaced.
func createAtomically(path string, write func(io.Writer) error) error {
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
	} else if err != nil { // Some file systems have no hard links.
		if err := os.Rename(draft.Name(), path); err != nil {
			return err
		}
	}
	return atomicfile.SyncFolder(filepath.Dir(path))
}
