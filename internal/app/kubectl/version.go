package kubectl

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	versioncmd "k8s.io/kubectl/pkg/cmd/version"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/base/version"
)

// correctVersion replaces the body of "kubectl version". The original learns its version from linker
// flags, which "go install" does not pass, and then fails to parse the placeholder.
func correctVersion(root *cobra.Command, l *lookup) error {
	cmd, _, err := root.Find([]string{"version"})
	if err != nil {
		return err
	}
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return runVersion(cmd, l) }
	return nil
}

func runVersion(cmd *cobra.Command, l *lookup) error {
	versions := versioncmd.Version{ClientVersion: new(version.Kubernetes())}
	versions.KustomizeVersion, _ = versioncmd.GetKustomizeModVersion()
	var serverErr error
	if flagValue(cmd, "client") != "true" {
		versions.ServerVersion, serverErr = serverVersion(l)
	}
	text, err := formatVersions(versions, flagValue(cmd, "output"))
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text); err != nil || versions.ServerVersion == nil {
		return errors.Join(err, serverErr)
	}
	if client, server := versions.ClientVersion.GitVersion, versions.ServerVersion.GitVersion; skewed(client, server) {
		warning := fmt.Errorf("the client (%s) and the server (%s) are more than one minor version apart", client, server)
		if flagValue(cmd, "warnings-as-errors") == "true" {
			return warning
		}
		cmd.PrintErrln("Warning:", warning)
	}
	return nil
}

func serverVersion(l *lookup) (*apiversion.Info, error) {
	discovery, err := l.flags.ToDiscoveryClient()
	if err != nil {
		return nil, err
	}
	// A request would exit the process before the client's version is printed.
	if l.namedServer() == "" {
		return nil, l.noCluster()
	}
	discovery.Invalidate()
	info, err := discovery.ServerVersion()
	if err != nil {
		return nil, err
	}
	for _, text := range []*string{
		&info.Major, &info.Minor, &info.EmulationMajor, &info.EmulationMinor, &info.MinCompatibilityMajor,
		&info.MinCompatibilityMinor,
		&info.GitVersion, &info.GitCommit, &info.GitTreeState, &info.BuildDate, &info.GoVersion, &info.Compiler, &info.Platform,
	} {
		*text = sanitize.Line(*text)
	}
	return info, nil
}

func formatVersions(versions versioncmd.Version, format string) ([]byte, error) {
	switch format {
	case "json":
		return json.MarshalIndent(versions, "", "  ")
	case "yaml":
		return yaml.Marshal(versions)
	case "":
		text := fmt.Appendf(nil, "Client Version: %s\nKustomize Version: %s", versions.ClientVersion.GitVersion,
			versions.KustomizeVersion)
		if versions.ServerVersion != nil {
			text = fmt.Appendf(text, "\nServer Version: %s", versions.ServerVersion.GitVersion)
		}
		return text, nil
	}
	return nil, errors.New("--output must be 'yaml' or 'json'")
}

// skewed reports whether two versions are further apart than Kubernetes supports for kubectl.
func skewed(client, server string) bool {
	ours := utilversion.MustParseGeneric(client)
	theirs, err := utilversion.ParseGeneric(server)
	return err == nil && (ours.Major() != theirs.Major() || ours.Minor() > theirs.Minor()+1 || theirs.Minor() > ours.Minor()+1)
}
