package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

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
	})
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
		}))
}

func validateExec(at check.Field, exec *corev1.ExecAction) {
	at.Child("command").Require(len(exec.Command) > 0)
}

func validateHTTPGet(at check.Field, get *corev1.HTTPGetAction) {
	at.Child("port").PortOrName(get.Port)
	check.OneOf(at.Child("scheme"), get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
	for _, header := range get.HTTPHeaders {
		at.Child("httpHeaders").Is(header.Name, validation.IsHTTPHeaderName)
	}
}

func validateTCPSocket(at check.Field, socket *corev1.TCPSocketAction) {
	at.Child("port").PortOrName(socket.Port)
}
