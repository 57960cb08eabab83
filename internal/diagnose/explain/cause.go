package explain

// A Cause classifies why an object is stuck or has failed. Its values appear in JSON, and programs may rely on them.
type Cause string

// The causes. docs/explain.md says how each is found.
const (
	BackOff               Cause = "BackOff"
	BrokenRevision        Cause = "BrokenRevision"
	Condition             Cause = "Condition"
	ContainerError        Cause = "ContainerError"
	CrashLoop             Cause = "CrashLoop"
	DeadlineExceeded      Cause = "DeadlineExceeded"
	DisruptionBudget      Cause = "DisruptionBudget"
	FieldFight            Cause = "FieldFight"
	Finalizer             Cause = "Finalizer"
	IdleController        Cause = "IdleController"
	ImagePull             Cause = "ImagePull"
	JobFailed             Cause = "JobFailed"
	MissingClaim          Cause = "MissingClaim"
	MissingConfigMap      Cause = "MissingConfigMap"
	MissingNamespace      Cause = "MissingNamespace"
	MissingNode           Cause = "MissingNode"
	MissingResourceClaim  Cause = "MissingResourceClaim"
	MissingRole           Cause = "MissingRole"
	MissingSecret         Cause = "MissingSecret"
	MissingServiceAccount Cause = "MissingServiceAccount"
	MissingTarget         Cause = "MissingTarget"
	MultiAttach           Cause = "MultiAttach"
	NoDevice              Cause = "NoDevice"
	NoLoadBalancer        Cause = "NoLoadBalancer"
	NoMatchingPods        Cause = "NoMatchingPods"
	NoMetrics             Cause = "NoMetrics"
	NoNodeFits            Cause = "NoNodeFits"
	NoRequests            Cause = "NoRequests"
	NodeNotReady          Cause = "NodeNotReady"
	OverlappingSelectors  Cause = "OverlappingSelectors"
	Paused                Cause = "Paused"
	PodFailed             Cause = "PodFailed"
	Probe                 Cause = "Probe"
	Quota                 Cause = "Quota"
	ReadinessGate         Cause = "ReadinessGate"
	Refused               Cause = "Refused"
	SchedulingGate        Cause = "SchedulingGate"
	SilentNode            Cause = "SilentNode"
	StillInUse            Cause = "StillInUse"
	UnattachedVolume      Cause = "UnattachedVolume"
	UnavailableAPI        Cause = "UnavailableAPI"
	UnboundClaim          Cause = "UnboundClaim"
	UnknownPort           Cause = "UnknownPort"
	UnseenGeneration      Cause = "UnseenGeneration"
	Webhook               Cause = "Webhook"
	WriteLoop             Cause = "WriteLoop"
)

var headings = map[Cause]string{
	BackOff:               "A controller has slowed its creates",
	BrokenRevision:        "A Pod of a broken revision holds a StatefulSet",
	Condition:             "A condition reports a problem",
	ContainerError:        "A container cannot be started",
	CrashLoop:             "A container keeps crashing",
	DeadlineExceeded:      "A deadline has passed",
	DisruptionBudget:      "A PodDisruptionBudget blocks a drain",
	FieldFight:            "Two writers fight over a field",
	Finalizer:             "A finalizer holds a deletion",
	IdleController:        "A controller does not act",
	ImagePull:             "An image cannot be pulled",
	JobFailed:             "A Job has failed",
	MissingClaim:          "A PersistentVolumeClaim is missing",
	MissingConfigMap:      "A ConfigMap is missing, or lacks a key",
	MissingNamespace:      "A system namespace is missing",
	MissingNode:           "A node is missing",
	MissingResourceClaim:  "A ResourceClaim or its template is missing",
	MissingRole:           "A default role or binding is missing",
	MissingSecret:         "A Secret is missing, or lacks a key",
	MissingServiceAccount: "A ServiceAccount is missing",
	MissingTarget:         "An autoscaler cannot find its target",
	MultiAttach:           "A volume is attached to another node",
	NoDevice:              "No device meets a request",
	NoLoadBalancer:        "A Service gets no load balancer",
	NoMatchingPods:        "A Service's selector matches nothing",
	NoMetrics:             "An autoscaler gets no metrics",
	NoNodeFits:            "No node fits",
	NoRequests:            "An autoscaler's Pods have no requests",
	NodeNotReady:          "A node is not ready",
	OverlappingSelectors:  "Selectors overlap",
	Paused:                "Work is paused",
	PodFailed:             "A Pod has failed",
	Probe:                 "A probe fails",
	Quota:                 "A quota refuses",
	ReadinessGate:         "A readiness gate is closed",
	Refused:               "Admission refuses",
	SchedulingGate:        "A scheduling gate is closed",
	SilentNode:            "A node is silent",
	StillInUse:            "A deleted object is still in use",
	UnattachedVolume:      "A driver does not attach a volume",
	UnavailableAPI:        "An aggregated API does not answer",
	UnboundClaim:          "A PersistentVolumeClaim gets no volume",
	UnknownPort:           "A Service names a port that its Pods lack",
	UnseenGeneration:      "A controller has not seen the latest generation",
	Webhook:               "A webhook refuses",
	WriteLoop:             "A writer loops",
}
