package kubectl

import (
	"cmp"
	"errors"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// Reload reads the kubeconfig that Find has selected once more, for a server that has a new address or new keys. It
// keeps to the same files and the same context, so it never leads to a cluster that the user has not chosen.
func (r *ReadOnlyFlags) Reload() (*rest.Config, error) {
	first, err := r.flags.ToRawKubeConfigLoader().RawConfig() // as Find has read it
	if err != nil {
		return nil, err
	}
	// ConfigFlags read their files only once, and cannot be copied.
	fresh, set := genericclioptions.NewConfigFlags(true), pflag.NewFlagSet("", pflag.ContinueOnError)
	fresh.AddFlags(set)
	set.VisitAll(func(to *pflag.Flag) {
		if from := r.declared.Lookup(to.Name); from != nil && from.Changed {
			err = errors.Join(err, copyValue(to.Value, from.Value))
		}
	})
	if err != nil {
		return nil, err
	}
	*fresh.Context = cmp.Or(*fresh.Context, first.CurrentContext)
	if (&lookup{flags: fresh}).namedServer() == "" {
		return nil, errors.New("the kubeconfig no longer selects a cluster")
	}
	config, err := fresh.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	// client-go shares one transport among configurations that name the same files, whatever is in them now.
	return config, rest.LoadTLSFiles(config)
}

func copyValue(to, from pflag.Value) error {
	if list, isList := from.(pflag.SliceValue); isList {
		return to.(pflag.SliceValue).Replace(list.GetSlice())
	}
	return to.Set(from.String())
}
