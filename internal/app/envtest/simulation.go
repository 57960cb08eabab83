package envtest

import (
	"fmt"
	"os"
	"strconv"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// These variables do what the flags --pod-pace and --stand-in of `setpoint up` do.
const (
	PaceVariable    = "SETPOINT_POD_PACE"
	StandInVariable = "SETPOINT_STAND_IN"
)

// simulation returns the settings that the environment asks for.
func simulation() (settings simulated.Settings, err error) {
	settings = simulated.Defaults()
	if pace := os.Getenv(PaceVariable); pace != "" {
		if err := settings.Pace.Set(pace); err != nil {
			return settings, fmt.Errorf("$%s: %w", PaceVariable, err)
		}
	}
	if standIn := os.Getenv(StandInVariable); standIn != "" {
		if settings.StandIn, err = strconv.ParseBool(standIn); err != nil {
			return settings, fmt.Errorf("$%s: %q is not true or false", StandInVariable, standIn)
		}
	}
	return settings, nil
}
