package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// restoreNodeFlags sets the node flags that the data folder saved at its last start, so that this machine is the same
// node again. It does nothing if the command line names another runtime, and it keeps the flags that are given.
func (f *upFlags) restoreNodeFlags(all *pflag.FlagSet) error {
	if f.inMemory || len(f.etcd.Servers) > 0 || all.Changed("runtime") && f.runtime != "cri" {
		return nil
	}
	if !datadir.Exists(f.dataDir) { // If the path is not usable, starting the cluster gives the better error.
		return nil
	}
	settings, err := datadir.ReadSettings(f.dataDir)
	if settings == nil {
		return err
	}
	for _, saved := range settings.NodeFlags {
		name, value, _ := strings.Cut(strings.TrimPrefix(saved, "--"), "=")
		if all.Changed(name) {
			continue
		}
		if err := all.Set(name, value); err != nil {
			return fmt.Errorf("%s was last started with %s: %w", f.dataDir, saved, err)
		}
	}
	return nil
}

// nodeFlagsToSave returns the node flags that were given, in a form that works from any working directory.
func nodeFlagsToSave(nodeFlagSet *pflag.FlagSet) []string {
	saved := []string{"--runtime=cri"}
	nodeFlagSet.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if flag.Value.Type() == "stringToString" { // This type prints brackets that it does not parse.
			value = strings.TrimSuffix(strings.TrimPrefix(value, "["), "]")
		}
		if flag.Changed && value != "" && strings.HasSuffix(flag.Name, "-dir") {
			if absolute, err := filepath.Abs(value); err == nil {
				value = absolute
			}
		}
		if flag.Changed && value != "" {
			saved = append(saved, "--"+flag.Name+"="+value)
		}
	})
	return saved
}
