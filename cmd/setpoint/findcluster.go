package main

import (
	"errors"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// findCluster returns the cluster for a command that acts on one. It never falls back on ~/.kube/config, which may
// name a cluster that the user did not mean.
func findCluster(kubeconfig, master string) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	switch {
	case kubeconfig != "":
	case os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "":
		rules = clientcmd.NewDefaultClientConfigLoadingRules()
	case master != "":
	case os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("cannot use the Pod's own credentials: %w", err)
		}
		return config, nil
	case datadir.Ready(datadir.Default()):
		rules.ExplicitPath = datadir.Kubeconfig.In(datadir.Default())
	default:
		return nil, fmt.Errorf("there is no cluster: name one with --kubeconfig, or start one with '%s up'", invocation())
	}
	loaded, err := rules.Load()
	if err != nil {
		return nil, err
	}
	overrides := &clientcmd.ConfigOverrides{}
	overrides.ClusterInfo.Server = master
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, "", overrides, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("the kubeconfig is missing, or names no cluster")
	}
	return config, err
}

// checkUnambiguous is for a command that takes over a cluster and was given no --kubeconfig. The environment may be
// left over from other work, so it is trusted only if no other cluster could be meant.
func checkUnambiguous(found *rest.Config) error {
	const advice = "name the one that is meant with --kubeconfig"
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		loaded, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
		if err != nil {
			return err
		}
		servers := sets.New[string]()
		for _, cluster := range loaded.Clusters {
			servers.Insert(cluster.Server)
		}
		if len(servers) > 1 {
			return fmt.Errorf("$KUBECONFIG has %d clusters, and its current one is %s: %s", len(servers), found.Host, advice)
		}
	}
	if !datadir.Ready(datadir.Default()) {
		return nil
	}
	local, err := findCluster(datadir.Kubeconfig.In(datadir.Default()), "")
	if err == nil && local.Host != found.Host {
		err = fmt.Errorf("the environment names the cluster at %s, and a local one runs at %s: %s", found.Host,
			local.Host, advice)
	}
	return err
}
