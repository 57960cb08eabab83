// Package identities names the groups that both the API server and its clients must know.
package identities

// JoiningNodes is the group of the bootstrap tokens with which a machine becomes a node.
const JoiningNodes = "system:bootstrappers:setpoint:nodes"
