package main

import (
	"fmt"

	"github.com/spf13/cobra"

	_ "github.com/setpoint/setpoint/internal/app/kubectl/untranslated"
	"github.com/setpoint/setpoint/internal/base/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the versions of Setpoint and of the Kubernetes API it serves",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			api := version.Kubernetes()
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Setpoint %s\nKubernetes %s\n%s %s\n", version.Setpoint(),
				api.GitVersion, api.GoVersion, api.Platform)
			return err
		},
	}
}
