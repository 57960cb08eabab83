package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/kubectl"
)

const kubectlLookupHelp = `This is kubectl, linked into Setpoint. It finds its cluster by --kubeconfig, then $KUBECONFIG,
then the cluster running in the default data folder. Only commands that read go on to ~/.kube/config.
`

// kubectlCommand represents kubectl in help and completion. kubectl itself must run as a root command.
func kubectlCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                "kubectl",
		Short:              "Run kubectl, on the local cluster unless told otherwise",
		DisableFlagParsing: true,
		Run:                func(_ *cobra.Command, args []string) { runKubectl(args) },
	}
	cmd.SetHelpFunc(func(*cobra.Command, []string) {
		fmt.Print(kubectlLookupHelp, "\n")
		runKubectl([]string{"--help"})
	})
	return cmd
}

func runKubectl(args []string) { kubectl.Main(args, invocation()+" up") }

// kubectlCompletionRequest turns a shell's completion request for "setpoint kubectl …" into one for "kubectl …".
func kubectlCompletionRequest(args []string) ([]string, bool) {
	if len(args) < 3 || args[1] != "kubectl" || !kubectl.IsCompletionRequest(args) {
		return nil, false
	}
	return append([]string{args[0]}, args[2:]...), true
}
