// Package serviceaccount implements the controllers that let Pods reach the API server. They create each namespace's
// default ServiceAccount, publish the root CA in a ConfigMap, and fill in and clean up the Secrets of legacy tokens.
package serviceaccount

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const defaultName = "default"

// Controller creates the default ServiceAccount, and again if it is deleted.
var Controller = control.Controller[*corev1.Namespace]{
	Identity: control.Identity{Name: "serviceaccount", Component: "service-account-controller"},
	For:      kinds.Namespaces,
	Uses:     []control.Access{kinds.ServiceAccounts.Read(control.Create)},
	When:     active,
	Plan:     plan,
}

func active(ns *corev1.Namespace) bool { return ns.DeletionTimestamp == nil }

func plan(v control.View, ns *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
	if _, exists := kinds.ServiceAccounts.Get(v, ns.Name, defaultName); !exists {
		p.Add(kinds.ServiceAccounts.Create(&corev1.ServiceAccount{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: defaultName},
		}))
		p.Why = "the default ServiceAccount is missing"
	}
	return p
}
