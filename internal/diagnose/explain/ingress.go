package explain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

var (
	ingresses      = control.Namespaced[*networkingv1.Ingress](networkingv1.SchemeGroupVersion, "ingresses")
	ingressClasses = control.ClusterScoped[*networkingv1.IngressClass](networkingv1.SchemeGroupVersion, "ingressclasses")
)

const (
	// classAnnotation names a controller directly, and needs no IngressClass.
	classAnnotation = "kubernetes.io/ingress.class"
	// actionPort marks a backend that is no Service, but an action that an annotation describes to the controller.
	actionPort = "use-annotation"
)

func (a *analysis) ingress(f *Finding, ing *networkingv1.Ingress) {
	for _, backend := range backendsOf(ing) {
		a.ingressBackend(f, ing, backend)
	}
	for _, tls := range ing.Spec.TLS {
		if tls.SecretName != "" {
			a.tlsSecret(f, ing, tls.SecretName)
		}
	}
	if len(f.WaitingFor) > 0 && f.Cause == "" {
		f.setSummary("something that it names is missing or unsettled")
		f.Simulated = false
	}
	a.ingressClass(f, ing)
	if !f.State.isWorseThan(Unknown) {
		a.ingressAddress(f, ing)
	}
}

func backendsOf(ing *networkingv1.Ingress) (backends []networkingv1.IngressServiceBackend) {
	add := func(backend *networkingv1.IngressBackend) {
		if backend != nil && backend.Service != nil && backend.Service.Port.Name != actionPort {
			backends = append(backends, *backend.Service)
		}
	}
	add(ing.Spec.DefaultBackend)
	for _, rule := range ing.Spec.Rules {
		if rule.HTTP != nil {
			for _, path := range rule.HTTP.Paths {
				add(&path.Backend)
			}
		}
	}
	return backends
}

func (a *analysis) ingressBackend(f *Finding, ing *networkingv1.Ingress, backend networkingv1.IngressServiceBackend) {
	isNamed := func(port corev1.ServicePort) bool {
		return port.Port == backend.Port.Number || port.Name != "" && port.Name == backend.Port.Name
	}
	switch svc, known := get(a, kinds.Services, ing.Namespace, backend.Name); {
	case known == unknown:
		f.cannotTell("its Service %s cannot be read", backend.Name)
	case known == absent:
		f.waitFor(missingFor("the Ingress", kinds.Services.Resource, ing.Namespace, backend.Name, lastWritten(ing, false)))
	case svc.Spec.Type != corev1.ServiceTypeExternalName && !slices.ContainsFunc(svc.Spec.Ports, isNamed):
		f.setSummary("its Service %s has no port %s", svc.Name, cmp.Or(backend.Port.Name, fmt.Sprint(backend.Port.Number)))
		f.setCause(UnknownPort, lastWritten(ing, false), "Name one of the Service's ports in the Ingress, and not a targetPort.")
	default:
		f.waitFor(a.follow(kinds.Services.Resource, svc))
	}
}

// tlsSecret checks that a Secret exists, or follows the custom resource that asks for it.
func (a *analysis) tlsSecret(f *Finding, ing *networkingv1.Ingress, name string) {
	switch _, known := a.lookUpReferenced(reader.Collection{Resource: kinds.Secrets.Resource, Namespace: ing.Namespace}, name); known {
	case present:
		return
	case unknown:
		f.cannotTell("its Secret %s cannot be read", name)
		return
	}
	maker := a.followCustom(ing.Namespace, func(obj *unstructured.Unstructured) bool {
		return status(obj.Object).text("spec.secretName", "spec.target.name") == name
	})
	if maker != nil && maker.Simulated {
		f.cannotTellSimulated("its Secret %s does not exist, because the operator of %s is simulated", name, spell(maker))
	} else if maker != nil && maker.State.isWorseThan(Unknown) {
		f.waitFor(maker)
	} else if operator := a.simulatedAddressee(ing); operator != nil {
		f.cannotTellSimulated("its Secret %s does not exist, and its annotations are for the simulated Pod %s", name, nameOf(operator))
	} else {
		f.waitFor(missingFor("the Ingress", kinds.Secrets.Resource, ing.Namespace, name, lastWritten(ing, false)))
	}
}

func (a *analysis) ingressClass(f *Finding, ing *networkingv1.Ingress) {
	const advice = "Install an ingress controller, and name its IngressClass in spec.ingressClassName."
	if name := ing.Spec.IngressClassName; name != nil {
		if _, known := get(a, ingressClasses, "", *name); known == absent {
			class := findingFor(ingressClasses.Resource, "", *name)
			class.setSummary("it does not exist")
			class.setCause(MissingIngressClass, lastWritten(ing, false), advice)
			if f.Cause == "" {
				f.setSummary("something that it names is missing or unsettled")
			}
			f.waitFor(class)
		}
		return
	}
	// Some controllers take an Ingress without a class. Then it has an address.
	if ing.Annotations[classAnnotation] != "" || len(ing.Status.LoadBalancer.Ingress) > 0 || f.State.isWorseThan(Unknown) {
		return
	}
	classes, seen := list(a, ingressClasses, "", nil)
	if seen && !slices.ContainsFunc(classes, func(class *networkingv1.IngressClass) bool {
		return class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
	}) {
		f.setSummary("it names no class, the cluster has no default one, and no controller has given it an address")
		a.setCauseAfter(f, MissingIngressClass, ing.CreationTimestamp.Time, shortGrace, advice)
	}
}

// ingressAddress takes the address as the sign that a controller serves the Ingress.
func (a *analysis) ingressAddress(f *Finding, ing *networkingv1.Ingress) {
	if addresses := ing.Status.LoadBalancer.Ingress; len(addresses) > 0 {
		if f.State == Settled {
			f.setSummary("it has the address %s", cmp.Or(addresses[0].Hostname, addresses[0].IP))
		}
		return
	}
	since, controllers := lastWritten(ing, false), a.operatorsOf(ingresses.Resource).writers
	switch ready := filter(controllers, podstate.Ready); {
	case areSimulated(ready):
		f.cannotTellSimulated("it gets no address, because its controller is simulated")
	case len(ready) > 0 && a.now.Sub(since) >= longGrace:
		f.cannotTell("it has no address, though the controller %s is ready: that may be set to publish none", nameOf(ready[0]))
	case len(ready) == 0 && a.awaitsPods(f, controllers):
		f.setSummary("it has no address, and its controller is not ready")
	default:
		f.setSummary("no controller has given it an address")
		a.setCauseAfter(f, NoLoadBalancer, since, longGrace, "Check that the controller of its class is running, and read its log.")
	}
}
