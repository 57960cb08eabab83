package kubectl

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// readOnly lists the commands that change neither a cluster nor a kubeconfig. Any other, such as one
// that a later kubectl adds, counts as a write.
var readOnly = []string{
	"api-resources", "api-versions", "apply view-last-applied", "auth can-i", "auth whoami",
	"cluster-info", "cluster-info dump", "config current-context", "config get-clusters",
	"config get-contexts", "config get-users", "config view", "describe", "events", "explain", "get",
	"logs", "rollout history", "rollout status", "top node", "top pod", "version", "wait",
}

// A lookup decides which cluster kubectl uses. It works by setting $KUBECONFIG, because kubectl's config commands and
// plugins obey that too, and --kubeconfig overrides it.
type lookup struct {
	flags        *genericclioptions.ConfigFlags
	startCommand string
	// nothingFound means that $KUBECONFIG was not set and no local cluster runs.
	nothingFound bool
}

// startLookup does the part of the lookup that is possible before the flags are parsed.
func startLookup(flags *genericclioptions.ConfigFlags, startCommand string) (*lookup, error) {
	l := &lookup{flags: flags, startCommand: startCommand}
	flags.WrapConfigFn = l.guard
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		return l, nil
	}
	if folder := datadir.Default(); datadir.Ready(folder) {
		return l, useKubeconfig(datadir.Kubeconfig.In(folder))
	}
	l.nothingFound = true
	return l, useKubeconfig(os.DevNull)
}

func useKubeconfig(path string) error { return os.Setenv(clientcmd.RecommendedConfigPathEnvVar, path) }

// finish completes the lookup once the command is known. If no cluster was found, a read-only command falls back on
// ~/.kube/config.
func (l *lookup) finish(cmd *cobra.Command) error {
	// The config commands have a --kubeconfig flag of their own, which l.flags does not see.
	if !l.nothingFound || flagValue(cmd, "kubeconfig") != "" || flagValue(cmd, "client") == "true" {
		return nil
	}
	name := strings.TrimPrefix(cmd.CommandPath(), "kubectl ")
	reads := slices.Contains(readOnly, name)
	switch {
	case reads:
		return readFromHome(cmd.ErrOrStderr())
	case strings.HasPrefix(name, "config "): // The command would edit the null device.
		return l.noCluster()
	}
	return nil
}

func readFromHome(notes io.Writer) error {
	if !datadir.Exists(clientcmd.RecommendedHomeFile) {
		return nil
	}
	fmt.Fprintf(notes, "No local cluster is running: reading from %s\n", clientcmd.RecommendedHomeFile)
	return useKubeconfig(clientcmd.RecommendedHomeFile)
}

func flagValue(cmd *cobra.Command, name string) string {
	if flag := cmd.Flags().Lookup(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

// guard prevents the guesses that client-go makes when no server is named: the Pod's own cluster, and localhost:8080.
// It fails only at the first request, because commands such as "create --dry-run=client" build a client that they
// never use. It then exits the process, because discovery would retry and log a returned error.
func (l *lookup) guard(config *rest.Config) *rest.Config {
	if l.namedServer() != "" {
		return config
	}
	refuse := refusingTransport(sync.OnceValue(func() error {
		err := l.noCluster()
		cmdutil.CheckErr(err)
		return err
	}))
	return &rest.Config{Host: "no-cluster.invalid", WrapTransport: func(http.RoundTripper) http.RoundTripper { return refuse }}
}

// A refusingTransport sends nothing, and returns the function's error.
type refusingTransport func() error

func (r refusingTransport) RoundTrip(*http.Request) (*http.Response, error) { return nil, r() }

// namedServer returns the server that the flags and the kubeconfig select, if they select one.
func (l *lookup) namedServer() string {
	if *l.flags.APIServer != "" {
		return *l.flags.APIServer
	}
	config, err := l.flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return ""
	}
	name := *l.flags.ClusterName
	if context := config.Contexts[cmp.Or(*l.flags.Context, config.CurrentContext)]; context != nil {
		name = cmp.Or(name, context.Cluster)
	}
	if cluster := config.Clusters[name]; cluster != nil {
		return cluster.Server
	}
	return ""
}

func (l *lookup) noCluster() error {
	switch files := os.Getenv(clientcmd.RecommendedConfigPathEnvVar); {
	case *l.flags.KubeConfig != "":
		return fmt.Errorf("the kubeconfig %s selects no cluster: choose one with --context", *l.flags.KubeConfig)
	case files != os.DevNull:
		return fmt.Errorf("$KUBECONFIG (%s) selects no cluster: start one with `%s`, or name another with --kubeconfig",
			files, l.startCommand)
	}
	return fmt.Errorf("no local cluster is running: start one with `%s`, or name another with --kubeconfig", l.startCommand)
}
