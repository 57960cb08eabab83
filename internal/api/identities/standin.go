package identities

// StandInHeader is "false" in the response to /version if simulated Pods have been told not to stand in for their programs.
// Otherwise only a write would show that.
const StandInHeader = "Setpoint-Stand-In"
