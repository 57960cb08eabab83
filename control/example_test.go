package control_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"time"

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

// A whole controller, which keeps a ServiceAccount in each namespace. A program would pass it to [control.Run].
func Example() {
	namespaces := control.ClusterScoped[*corev1.Namespace](corev1.SchemeGroupVersion, "namespaces")
	accounts := control.Namespaced[*corev1.ServiceAccount](corev1.SchemeGroupVersion, "serviceaccounts")
	controller := control.Controller[*corev1.Namespace]{
		Identity: control.Identity{Name: "builder"},
		For:      namespaces,
		Uses:     []control.Access{accounts.Own()},
		Plan: func(v control.View, ns *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
			p.Add(accounts.Ensure(v, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
				Namespace: ns.Name, Name: "builder", OwnerReferences: namespaces.ControlledBy(ns),
			}})...)
			return p
		},
	}

	shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", UID: "1"}}
	fmt.Println(control.Evaluate(controller, shop, control.Input{}))
	// Output: patch ServiceAccount shop/builder <nil>
}

func ExampleRun() {
	config, err := rest.InClusterConfig()
	if err != nil {
		fmt.Println(err)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	opts := control.Options{Lease: types.NamespacedName{Namespace: "system", Name: "welcomer"}}
	if err := control.Run(ctx, config, opts, welcomer); err != nil {
		fmt.Println(err)
	}
}

func ExampleEvaluate() {
	shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", UID: "1", Labels: map[string]string{"team": "sales"}}}
	result, _ := control.Evaluate(welcomer, shop, control.Input{})
	fmt.Println(result)
	fmt.Println(result.Writes[0].Object().(*corev1.ConfigMap).Data)

	somebodyElses := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "welcome"}}
	_, err := control.Evaluate(welcomer, shop, control.Input{Objects: []control.Object{somebodyElses}})
	fmt.Println(err)
	// Output:
	// patch ConfigMap shop/welcome
	// map[text:Hello, sales]
	// the ConfigMap welcome exists already, and belongs to something else
}

// This controller deletes a ConfigMap an hour after its creation.
func ExampleView_Reached() {
	configMaps := control.Namespaced[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
	expirer := control.Controller[*corev1.ConfigMap]{
		Identity: control.Identity{Name: "expirer"},
		For:      configMaps,
		Uses:     []control.Access{configMaps.Read(control.Delete)},
		Plan: func(v control.View, c *corev1.ConfigMap) (p control.Plan[*corev1.ConfigMap]) {
			if v.Reached(c.CreationTimestamp.Add(time.Hour)) {
				p.Add(configMaps.Delete(c))
			}
			return p
		},
	}

	created := metav1.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	scratch := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "scratch", CreationTimestamp: created}}
	for _, age := range []time.Duration{20 * time.Minute, time.Hour} {
		result, _ := control.Evaluate(expirer, scratch, control.Input{Now: created.Add(age)})
		fmt.Println(result)
	}
	// Output:
	// requeue after: 40m0s
	// delete ConfigMap shop/scratch
}

// This controller keeps a DNS record for each Service.
func ExampleOutside() {
	services := control.Namespaced[*corev1.Service](corev1.SchemeGroupVersion, "services")
	var zone sync.Map // stands in for a DNS provider
	records := control.Outside[string, bool]{Name: "records", Look: func(_ context.Context, name string) (bool, error) {
		_, exists := zone.Load(name)
		return exists, nil
	}}
	publisher := control.Controller[*corev1.Service]{
		Identity: control.Identity{Name: "publisher"},
		For:      services,
		Uses:     []control.Access{records.Use()},
		Plan: func(v control.View, s *corev1.Service) (p control.Plan[*corev1.Service]) {
			name := s.Name + "." + s.Namespace
			if exists, err := records.See(v, name); err == nil && !exists {
				p.Add(records.Change("add "+name, func(context.Context) error {
					zone.Store(name, s.Spec.ClusterIP)
					return nil
				}))
			}
			return p
		},
	}

	web := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	missing := records.Answer("web.shop", false, nil)
	result, _ := control.Evaluate(publisher, web, control.Input{Answers: []control.Answer{missing}})
	fmt.Println(result)
	// Output:
	// change records add web.shop
	// requeue after: 1m0s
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

// The controller is for Namespaces, which are cluster-scoped. So it still needs a small ClusterRole, and its events go
// to the namespace "default".
func ExampleRoles() {
	opts := control.Options{Namespaces: []string{"shop"}}
	for _, role := range control.Roles("welcomer", opts, welcomer) {
		for _, rule := range role.Rules {
			fmt.Println("in", role.Namespace, rule.Resources, rule.Verbs)
		}
	}
	for _, rule := range control.ClusterRole("welcomer", opts, welcomer).Rules {
		fmt.Println("cluster-wide", rule.Resources, rule.Verbs)
	}
	// Output:
	// in default [events] [create patch]
	// in shop [events] [create patch]
	// in shop [configmaps] [get list watch create update patch delete]
	// cluster-wide [namespaces] [get list watch]
	// cluster-wide [namespaces/status] [update]
}
