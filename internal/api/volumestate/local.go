package volumestate

// What the local provisioner and the node agents have agreed on.
const (
	// LocalDriver is in the source of a volume that is a folder on one node.
	LocalDriver = "local.setpoint.dev"
	// LocalLabel is "true" on the nodes that can have such volumes.
	LocalLabel = "setpoint.dev/local-volumes"

	// FolderAnnotation, on a Node, is a random name for the folder that holds its volumes. A volume has it as FolderAttribute,
	// so a node that was reset can tell a volume that is new from one whose data is gone.
	FolderAnnotation = LocalDriver + "/folder"
	FolderAttribute  = "folder"

	// ErasePrefix, followed by a volume's name, is an annotation on its Node. The provisioner sets it to EraseWanted, and
	// the node answers EraseDone. A node can read no volume that none of its Pods uses, so it is told this way.
	ErasePrefix = "erase." + LocalDriver + "/"
	EraseWanted = "wanted"
	EraseDone   = "done"
)
