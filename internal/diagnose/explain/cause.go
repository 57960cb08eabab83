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
	MissingIngressClass   Cause = "MissingIngressClass"
	MissingNamespace      Cause = "MissingNamespace"
	MissingNode           Cause = "MissingNode"
	MissingResourceClaim  Cause = "MissingResourceClaim"
	MissingRole           Cause = "MissingRole"
	MissingSecret         Cause = "MissingSecret"
	MissingService        Cause = "MissingService"
	MissingServiceAccount Cause = "MissingServiceAccount"
	MissingTarget         Cause = "MissingTarget"
	MultiAttach           Cause = "MultiAttach"
	NoDevice              Cause = "NoDevice"
	NoEndpoints           Cause = "NoEndpoints"
	NoLoadBalancer        Cause = "NoLoadBalancer"
	NoMatchingPods        Cause = "NoMatchingPods"
	NoMetrics             Cause = "NoMetrics"
	NoNodeFits            Cause = "NoNodeFits"
	NoRequests            Cause = "NoRequests"
	NoStatus              Cause = "NoStatus"
	NodeNotReady          Cause = "NodeNotReady"
	OverlappingSelectors  Cause = "OverlappingSelectors"
	Paused                Cause = "Paused"
	Phase                 Cause = "Phase"
	PodFailed             Cause = "PodFailed"
	Probe                 Cause = "Probe"
	Quota                 Cause = "Quota"
	ReadinessGate         Cause = "ReadinessGate"
	Refused               Cause = "Refused"
	Resize                Cause = "Resize"
	SchedulingGate        Cause = "SchedulingGate"
	SilentNode            Cause = "SilentNode"
	StillInUse            Cause = "StillInUse"
	UnattachedVolume      Cause = "UnattachedVolume"
	UnavailableAPI        Cause = "UnavailableAPI"
	UnboundClaim          Cause = "UnboundClaim"
	UnchangedVolume       Cause = "UnchangedVolume"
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
	MissingIngressClass:   "An Ingress has no class",
	MissingNamespace:      "A system namespace is missing",
	MissingNode:           "A node is missing",
	MissingResourceClaim:  "A ResourceClaim or its template is missing",
	MissingRole:           "A default role or binding is missing",
	MissingSecret:         "A Secret is missing, or lacks a key",
	MissingService:        "A Service is missing",
	MissingServiceAccount: "A ServiceAccount is missing",
	MissingTarget:         "An autoscaler cannot find its target",
	MultiAttach:           "A volume is attached to another node",
	NoDevice:              "No device meets a request",
	NoEndpoints:           "A Service without a selector has no endpoints",
	NoLoadBalancer:        "A Service or an Ingress gets no address",
	NoMatchingPods:        "A Service's selector matches nothing",
	NoMetrics:             "An autoscaler gets no metrics",
	NoNodeFits:            "No node fits",
	NoRequests:            "An autoscaler's Pods have no requests",
	NoStatus:              "No controller has seen a custom resource",
	NodeNotReady:          "A node is not ready",
	OverlappingSelectors:  "Selectors overlap",
	Paused:                "Work is paused",
	Phase:                 "A phase reports a problem",
	PodFailed:             "A Pod has failed",
	Probe:                 "A probe fails",
	Quota:                 "A quota refuses, or is full",
	ReadinessGate:         "A readiness gate is closed",
	Refused:               "Admission refuses",
	Resize:                "A Pod cannot be resized",
	SchedulingGate:        "A scheduling gate is closed",
	SilentNode:            "A node is silent",
	StillInUse:            "A deleted object is still in use",
	UnattachedVolume:      "A driver does not attach a volume",
	UnavailableAPI:        "An aggregated API does not answer",
	UnboundClaim:          "A PersistentVolumeClaim gets no volume",
	UnchangedVolume:       "A volume does not follow its claim",
	UnknownPort:           "A port reaches nothing",
	UnseenGeneration:      "A controller has not seen the latest generation",
	Webhook:               "A webhook refuses, or cannot be called",
	WriteLoop:             "A writer loops",
}
