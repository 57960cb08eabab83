package features

// The differences between versions that upstream made without a gate. No flag can set them.
const (
	// DynamicKubeletConfig left before the oldest version, and its fields are still in the types.
	DynamicKubeletConfig Feature = "DynamicKubeletConfig"
	// EmulationVersionInfo adds the emulation and compatibility versions to /version.
	EmulationVersionInfo Feature = "EmulationVersionInfo"
	// LegacyFlowSchemas are the suggested FlowSchemas endpoint-controller and workload-leader-election.
	LegacyFlowSchemas Feature = "LegacyFlowSchemas"
)

// changes has their rows, with a + for each version that behaves so.
var changes = map[Feature]history{
	DynamicKubeletConfig: "-------",
	EmulationVersionInfo: "--+++++",
	LegacyFlowSchemas:    "+++----",
}
