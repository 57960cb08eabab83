package main

import (
	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// simulationFlags declares the flags for how simulated Pods behave.
func simulationFlags(settings *simulated.Settings) *pflag.FlagSet {
	*settings = simulated.Defaults()
	flags := newFlagSet("Simulated nodes")
	flags.Var(&settings.Pace, "pod-pace",
		"how long Pods take to start and to stop: none, quick, realistic, or as in start=2s,stop=1s")
	flags.BoolVar(&settings.StandIn, "stand-in", settings.StandIn,
		"while no node is real, have Pods stand in for their webhooks, aggregated APIs and Secrets, and bare tasks end")
	return flags
}
