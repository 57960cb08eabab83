package volumestate

// The labels and annotations through which the local provisioner and the node agents communicate.
const (
	// LocalDriver is the CSI driver name of a PersistentVolume that is a folder on one node.
	LocalDriver = "local.setpoint.dev"
	// LocalLabel is "true" on the nodes that can have such volumes.
	LocalLabel = "setpoint.dev/local-volumes"

	// FolderAnnotation, on a Node, is a random name for the folder that holds its volumes. A volume has it as
	// FolderAttribute, so a node that was reset can tell a volume that is new from one whose data is gone.
	FolderAnnotation = LocalDriver + "/folder"
	FolderAttribute  = "folder"

	// ErasePrefix, followed by a volume's name, is the key of an annotation on its Node. The provisioner sets it to
	// EraseWanted, and the node agent answers EraseDone. The request is on the Node because the Node authorizer lets a
	// node read only the PersistentVolumes that its Pods use.
	ErasePrefix = "erase." + LocalDriver + "/"
	EraseWanted = "wanted"
	EraseDone   = "done"
)
