package kubectl

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// IsCompletionRequest reports whether a shell is asking what could follow on a command line.
func IsCompletionRequest(args []string) bool {
	return len(args) > 0 && (args[0] == cobra.ShellCompRequestCmd || args[0] == cobra.ShellCompNoDescRequestCmd)
}

// GuardCompletions sanitizes the output of a completion request, because a name from a cluster or a kubeconfig could
// hold terminal control sequences.
func GuardCompletions(root *cobra.Command, args []string) {
	if IsCompletionRequest(args) {
		root.SetOut(sanitize.Completions(os.Stdout))
	}
}
