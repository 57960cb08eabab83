package kubectl

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"k8s.io/kubectl/pkg/util/completion"
)

// A ReadOnlyFlags finds the cluster for one of Setpoint's read-only commands, in the same way as `setpoint kubectl get`.
type ReadOnlyFlags struct {
	flags        *genericclioptions.ConfigFlags
	declared     *pflag.FlagSet
	startCommand string
}

// NewReadOnlyFlags declares kubectl's connection flags. If startCommand is empty, the program is a kubectl plugin, and
// looks only where kubectl itself would.
func NewReadOnlyFlags(into *pflag.FlagSet, startCommand string) *ReadOnlyFlags {
	r := &ReadOnlyFlags{genericclioptions.NewConfigFlags(true), into, startCommand}
	r.flags.CacheDir = nil
	r.flags.AddFlags(into)
	return r
}

// Find returns the cluster, and the namespace that the flags or the kubeconfig name.
func (r *ReadOnlyFlags) Find(notes io.Writer) (config *rest.Config, namespace string, err error) {
	if err := r.selectKubeconfig(notes); err != nil {
		return nil, "", err
	}
	r.flags.WrapConfigFn = nil
	if namespace, _, err = r.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return nil, "", err
	}
	config, err = r.flags.ToRESTConfig()
	return config, namespace, err
}

func (r *ReadOnlyFlags) selectKubeconfig(notes io.Writer) (err error) {
	l := &lookup{flags: r.flags}
	if r.startCommand != "" {
		if l, err = startLookup(r.flags, r.startCommand); err != nil {
			return err
		}
		if l.nothingFound && *r.flags.KubeConfig == "" && *r.flags.APIServer == "" {
			if err := readFromHome(notes); err != nil {
				return err
			}
		}
	}
	if _, err := r.flags.ToRawKubeConfigLoader().RawConfig(); err != nil {
		return err
	}
	switch {
	case l.namedServer() != "":
		return nil
	case r.startCommand != "":
		return l.noCluster()
	case os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		return nil
	}
	return errors.New("the kubeconfig selects no cluster: name one with --kubeconfig or --context")
}

// CompleteObject is the shell completion for a KIND/NAME argument.
func (r *ReadOnlyFlags) CompleteObject(cmd *cobra.Command, args []string, begun string) ([]string, cobra.ShellCompDirective) {
	if r.selectKubeconfig(io.Discard) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completion.ResourceTypeAndNameCompletionFunc(cmdutil.NewFactory(r.flags))(cmd, args, begun)
}
