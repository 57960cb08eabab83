package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// recallNodeFlags makes this machine the node that it was at the folder's last start, unless the command line names
// another runtime. A flag that is given again wins.
func (f *upFlags) recallNodeFlags(all *pflag.FlagSet) error {
	if f.inMemory || len(f.etcd.Servers) > 0 || all.Changed("runtime") && f.runtime != "cri" {
		return nil
	}
	settings, err := datadir.ReadSettings(f.dataDir)
	if settings == nil {
		return err
	}
	for _, remembered := range settings.NodeFlags {
		name, value, _ := strings.Cut(strings.TrimPrefix(remembered, "--"), "=")
		if all.Changed(name) {
			continue
		}
		if err := all.Set(name, value); err != nil {
			return fmt.Errorf("%s was last started with %s: %w", f.dataDir, remembered, err)
		}
	}
	return nil
}

// nodeFlagsToRemember returns them as they can be given again, from any working directory.
func nodeFlagsToRemember(ofNode *pflag.FlagSet) []string {
	remembered := []string{"--runtime=cri"}
	ofNode.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if flag.Value.Type() == "stringToString" { // which prints brackets that it does not parse
			value = strings.TrimSuffix(strings.TrimPrefix(value, "["), "]")
		}
		if flag.Changed && value != "" && strings.HasSuffix(flag.Name, "-dir") {
			if absolute, err := filepath.Abs(value); err == nil {
				value = absolute
			}
		}
		if flag.Changed && value != "" {
			remembered = append(remembered, "--"+flag.Name+"="+value)
		}
	})
	return remembered
}
