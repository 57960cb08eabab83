package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// newFlagSet returns a group of flags that help shows under a heading, in the order of their declaration.
func newFlagSet(heading string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	flags.SortFlags = false
	return flags
}

// addFlagSets gives a command its flags, and a usage text that keeps the groups apart.
func addFlagSets(cmd *cobra.Command, groups ...*pflag.FlagSet) {
	for _, group := range groups {
		cmd.Flags().AddFlagSet(group)
	}
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		var usage strings.Builder
		fmt.Fprintf(&usage, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		for _, group := range groups {
			if group.HasAvailableFlags() {
				fmt.Fprintf(&usage, "\n%s:\n%s", group.Name(), group.FlagUsages())
			}
		}
		_, err := fmt.Fprint(cmd.OutOrStderr(), usage.String())
		return err
	})
}
