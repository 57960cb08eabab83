// Package identities has the names by which the API server and its clients recognise nodes.
package identities

const (
	// JoiningNodes is the group of the bootstrap tokens with which a machine becomes a node.
	JoiningNodes = "system:bootstrappers:setpoint:nodes"
	// NodeComponent is the component as which nodes report, and simulated nodes write.
	NodeComponent = "kubelet"
	// SimulatedNodeLabel is the key of the label that marks a simulated node.
	SimulatedNodeLabel = "setpoint.dev/simulated"
)
