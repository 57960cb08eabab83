package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/node/join"
)

func tokenCommand() *cobra.Command {
	var (
		kubeconfig, server string
		lifetime           time.Duration
	)
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Print a kubeconfig with which machines can join the cluster",
		Long: `Print a kubeconfig with a new bootstrap token, for 'setpoint node --kubeconfig' or a kubelet's --bootstrap-kubeconfig.

Until the token expires, whoever has the file can become a node of any name.`,
		Example:           `  setpoint token --ttl 10m > join.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if lifetime <= 0 {
				return errors.New("--ttl must be more than 0")
			}
			cluster, err := findCluster(kubeconfig, "")
			if err != nil {
				return err
			}
			address, err := url.Parse(cmp.Or(server, cluster.Host))
			if err != nil || address.Scheme != "https" || address.Host == "" {
				return fmt.Errorf("%q is not a server's URL, such as https://192.0.2.1:6443", cmp.Or(server, cluster.Host))
			}
			client, err := corev1client.NewForConfig(cluster)
			if err := cmp.Or(err, rest.LoadTLSFiles(cluster)); err != nil {
				return err
			}
			if err := join.AllowRouting(cmd.Context(), cluster); err != nil {
				return err
			}
			token, err := join.NewToken(cmd.Context(), client, lifetime)
			if err != nil {
				return err
			}
			file, err := join.Kubeconfig(address.String(), cluster.CAData, token)
			if err != nil {
				return err
			}
			if address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback() {
				cmd.PrintErrf("Only this machine can reach %s. For others, "+
					"give 'setpoint up' a --listen address that they can reach, and name it here with --server.\n", address)
			}
			_, err = cmd.OutOrStdout().Write(file)
			return err
		},
	}
	flags := newFlagSet("Flags")
	flags.DurationVar(&lifetime, "ttl", time.Hour, "how long the token lasts")
	flags.StringVar(&server, "server", "", "`URL` by which the machines reach the API server (default the kubeconfig's)")
	flags.StringVar(&kubeconfig, "kubeconfig", "",
		"`file` that names the cluster (default $KUBECONFIG, or the local cluster)")
	addFlagSets(cmd, flags)
	return cmd
}
