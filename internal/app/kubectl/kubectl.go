// Package kubectl runs the real kubectl. It decides which cluster a command may reach, so that a
// stopped local cluster never turns a write towards another one.
package kubectl

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the credential providers of a stock kubectl
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectlcmd "k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/plugin"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
)

// Main takes over the process as kubectl, and exits it if the command fails. startCommand is what
// the user should type to get a cluster.
func Main(args []string, startCommand string) {
	// kubectl reads os.Args itself, and the server derives the field manager's name from the first element.
	os.Args = append([]string{"kubectl"}, args...)
	_, _ = logs.GlogSetter(kubectlcmd.GetLogVerbosity(os.Args)) // flag parsing reports a bad level

	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	flags := genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag().
		WithDiscoveryBurst(300).WithDiscoveryQPS(50).WithWarningPrinter(streams)

	// This comes first, because building the command runs a plugin if the arguments name one.
	lookup, err := startLookup(flags, startCommand)
	cmdutil.CheckErr(err)
	root := kubectlcmd.NewDefaultKubectlCommandWithArgs(kubectlcmd.KubectlOptions{
		PluginHandler: kubectlcmd.NewDefaultPluginHandler(plugin.ValidPluginFilenamePrefixes),
		Arguments:     os.Args,
		ConfigFlags:   flags,
		IOStreams:     streams,
	})
	cmdutil.CheckErr(correctVersion(root, lookup))
	GuardCompletions(root, args)

	prepare := root.PersistentPreRunE
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if err := lookup.finish(cmd); err != nil {
			return err
		}
		return prepare(cmd, args)
	}
	cmdutil.CheckErr(cli.RunNoErrOutput(root))
}
