package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/scheduler"
	"github.com/setpoint/setpoint/internal/scheduler/config"
)

const schedulerConfigUsage = "`file` with a KubeSchedulerConfiguration: profiles, plugins and their weights"

// readStandaloneConfig reads the file of `setpoint scheduler --config`, and sets the flags that its fields stand for.
// As upstream has it, the flags of the election win over the file, and the file wins over the flags of the connection.
func readStandaloneConfig(path string, flags *pflag.FlagSet) (scheduler.Options, error) {
	file, err := config.Load(path)
	if err != nil {
		return scheduler.Options{}, err
	}
	for _, setting := range file.Flags {
		if flags.Changed(setting.Name) && strings.HasPrefix(setting.Name, "leader-elect") {
			continue
		}
		if err := flags.Set(setting.Name, setting.Value); err != nil {
			return file.Options, fmt.Errorf("the scheduler's configuration %s: %s: %w", path, setting.Field, err)
		}
	}
	return file.Options, nil
}

// readEmbeddedConfig reads the file of --scheduler-config, for a scheduler that shares its process. Such a scheduler has
// no connection and no election of its own to configure.
func readEmbeddedConfig(path string) (scheduler.Options, error) {
	file, err := config.Load(path)
	if err != nil {
		return scheduler.Options{}, err
	}
	if len(file.Flags) == 0 {
		return file.Options, nil
	}
	var fields []string
	for _, setting := range file.Flags {
		fields = append(fields, setting.Field)
	}
	return file.Options, fmt.Errorf("the scheduler's configuration %s: only 'setpoint scheduler' can honour %s, since "+
		"here the scheduler shares its process: remove that", path, strings.Join(fields, ", "))
}
