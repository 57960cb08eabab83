package volumestate

// What the local provisioner and the node agents have agreed on.
const (
	// LocalDriver is in the source of a volume that is a folder on one node.
	LocalDriver = "local.setpoint.dev"
	// LocalLabel is "true" on the nodes that can have such volumes.
	LocalLabel = "setpoint.dev/local-volumes"

	// ErasePrefix, followed by a volume's name, is an annotation on its Node. The provisioner sets it to EraseWanted, and
	// the node answers EraseDone. A node can read no volume that none of its Pods uses, so it is told this way.
	ErasePrefix = "erase." + LocalDriver + "/"
	EraseWanted = "wanted"
	EraseDone   = "done"
)
