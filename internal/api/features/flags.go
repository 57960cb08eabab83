package features

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// AddFlags declares kube-apiserver's --feature-gates and --runtime-config. Each may be given several times.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	c.AddGatesFlag(flags)
	flags.Func("runtime-config", "`list` of API versions to switch, as in resource.k8s.io/v1beta2=true,batch/v1=false",
		func(list string) error { return addSettings(&c.RuntimeConfig, list, "true") })
}

// AddGatesFlag declares only --feature-gates.
func (c *Config) AddGatesFlag(flags *pflag.FlagSet) {
	flags.Func("feature-gates", "`list` of Kubernetes' feature gates, as in ImageVolume=true,EnvFiles=false",
		func(list string) error { return addSettings(&c.Gates, list, "") })
}

// addSettings makes the map even for an empty list, which thereby differs from none.
func addSettings(settings *map[string]bool, list, implied string) error {
	if *settings == nil {
		*settings = map[string]bool{}
	}
	for setting := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(setting) == "" {
			continue
		}
		name, value, _ := strings.Cut(setting, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if value == "" {
			value = implied
		}
		on, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("%s must be set to true or false", name)
		}
		(*settings)[strings.TrimPrefix(name, "kube:")] = on // upstream's name for the component
	}
	return nil
}
