package podspec

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

func forbidProbesAndHooks(at check.Field, c *corev1.Container, why string) {
	at.Child("lifecycle").ForbidIf(c.Lifecycle != nil, why)
	at.Child("livenessProbe").ForbidIf(c.LivenessProbe != nil, why)
	at.Child("readinessProbe").ForbidIf(c.ReadinessProbe != nil, why)
	at.Child("startupProbe").ForbidIf(c.StartupProbe != nil, why)
}

func (s scope) validateProbesAndHooks(at check.Field, c *corev1.Container) {
	check.IfSet(at.Child("livenessProbe"), c.LivenessProbe, validateRestartingProbe)
	check.IfSet(at.Child("startupProbe"), c.StartupProbe, validateRestartingProbe)
	check.IfSet(at.Child("readinessProbe"), c.ReadinessProbe, func(at check.Field, probe *corev1.Probe) {
		validateProbe(at, probe)
		grace := probe.TerminationGracePeriodSeconds
		at.Child("terminationGracePeriodSeconds").Must(grace == nil, grace, "must not be set for a readiness probe")
	})
	check.IfSet(at.Child("lifecycle"), c.Lifecycle, func(at check.Field, hooks *corev1.Lifecycle) {
		check.IfSet(at.Child("postStart"), hooks.PostStart, s.validateHook)
		check.IfSet(at.Child("preStop"), hooks.PreStop, s.validateHook)
		check.IfSet(at.Child("stopSignal"), hooks.StopSignal, s.validateStopSignal)
	})
}

var linuxSignal = regexp.MustCompile(`^SIG(ABRT|ALRM|BUS|CHLD|CLD|CONT|FPE|HUP|ILL|INT|IO|IOT|KILL|PIPE|POLL|PROF|PWR|` +
	`QUIT|SEGV|STKFLT|STOP|SYS|TERM|TRAP|TSTP|TTIN|TTOU|URG|USR1|USR2|VTALRM|WINCH|XCPU|XFSZ|` +
	`RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`)

func (s scope) validateStopSignal(at check.Field, signal *corev1.Signal) {
	switch {
	case s.spec.OS == nil:
		at.Forbidden("needs the Pod's `os.name` to be set")
	case isWindows(s.spec):
		check.OneOf(at, *signal, corev1.SIGKILL, corev1.SIGTERM)
	default:
		at.Must(linuxSignal.MatchString(string(*signal)), *signal, "must be a Linux signal, such as SIGTERM")
	}
}

func validateRestartingProbe(at check.Field, probe *corev1.Probe) {
	validateProbe(at, probe)
	at.Child("successThreshold").Must(probe.SuccessThreshold == 1, probe.SuccessThreshold, "must be 1")
}

func validateProbe(at check.Field, probe *corev1.Probe) {
	at.Union("handler type",
		check.Member("exec", probe.Exec, validateExec),
		check.Member("httpGet", probe.HTTPGet, validateHTTPGet),
		check.Member("tcpSocket", probe.TCPSocket, validateTCPSocket),
		check.Member("grpc", probe.GRPC, func(at check.Field, grpc *corev1.GRPCAction) {
			at.Child("port").Port(grpc.Port)
			check.OneOfIfSet(at.Child("mode"), grpc.Mode, corev1.GRPCProbeModePlaintext, corev1.GRPCProbeModeTLS)
		}))
	check.Min(at.Child("initialDelaySeconds"), probe.InitialDelaySeconds, 0)
	check.Min(at.Child("timeoutSeconds"), probe.TimeoutSeconds, 0)
	check.Min(at.Child("periodSeconds"), probe.PeriodSeconds, 0)
	check.Min(at.Child("successThreshold"), probe.SuccessThreshold, 0)
	check.Min(at.Child("failureThreshold"), probe.FailureThreshold, 0)
	check.MinIfSet(at.Child("terminationGracePeriodSeconds"), probe.TerminationGracePeriodSeconds, 1)
}

func (s scope) validateHook(at check.Field, hook *corev1.LifecycleHandler) {
	at.Union("handler type",
		check.Member("exec", hook.Exec, validateExec),
		check.Member("httpGet", hook.HTTPGet, validateHTTPGet),
		check.Member("tcpSocket", hook.TCPSocket, validateTCPSocket),
		check.Member("sleep", hook.Sleep, func(at check.Field, sleep *corev1.SleepAction) {
			at.Must(0 <= sleep.Seconds && sleep.Seconds <= ptr.Deref(s.spec.TerminationGracePeriodSeconds, 0),
				sleep.Seconds, "must be between 0 and terminationGracePeriodSeconds")
			at.Must(sleep.Seconds != 0 || at.Enabled(features.PodLifecycleSleepActionAllowZero), 0, "must not be 0")
		}))
}

func validateExec(at check.Field, exec *corev1.ExecAction) {
	at.Child("command").Require(len(exec.Command) > 0)
}

func validateHTTPGet(at check.Field, get *corev1.HTTPGetAction) {
	at.Child("port").PortOrName(get.Port)
	check.OneOf(at.Child("scheme"), get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
	check.OneOfIfSet(at.Child("protocol"), get.Protocol, corev1.HTTPProtocolHTTP1, corev1.HTTPProtocolHTTP2)
	for _, header := range get.HTTPHeaders {
		at.Child("httpHeaders").Is(header.Name, validation.IsHTTPHeaderName)
	}
}

func validateTCPSocket(at check.Field, socket *corev1.TCPSocketAction) {
	at.Child("port").PortOrName(socket.Port)
}
