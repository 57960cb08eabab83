package control_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
)

var (
	allNamespaces = control.ClusterScoped[*corev1.Namespace](corev1.SchemeGroupVersion, "namespaces")
	welcomes      = control.Namespaced[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
)

// welcomer keeps a ConfigMap in each namespace that has a team.
var welcomer = control.Controller[*corev1.Namespace]{
	Identity: control.Identity{Name: "welcomer"},
	For:      allNamespaces,
	Uses:     []control.Access{welcomes.Own()},
	When:     func(ns *corev1.Namespace) bool { return ns.Labels["team"] != "" },
	Plan: func(v control.View, ns *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
		p.Add(welcomes.Ensure(v, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "welcome", OwnerReferences: allNamespaces.ControlledBy(ns)},
			Data:       map[string]string{"text": "Hello, " + ns.Labels["team"]},
		})...)
		return p
	},
}

func ExampleRun() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	opts := control.Options{Lease: types.NamespacedName{Namespace: "system", Name: "welcomer"}}
	if err := control.Run(ctx, config, opts, welcomer); err != nil {
		log.Print(err)
	}
}

func ExampleClusterRole() {
	opts := control.Options{Lease: types.NamespacedName{Namespace: "system", Name: "welcomer"}}
	for _, rule := range control.ClusterRole("welcomer", opts, welcomer).Rules {
		fmt.Println(rule.Resources, rule.ResourceNames, rule.Verbs)
	}
	// Output:
	// [events] [] [create patch]
	// [namespaces] [] [get list watch]
	// [configmaps] [] [get list watch create update patch delete]
	// [namespaces/status] [] [update]
	// [leases] [] [create]
	// [leases] [welcomer] [get watch update]
}
