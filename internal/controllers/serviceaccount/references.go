package serviceaccount

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// TokenReferences takes a deleted token Secret out of its ServiceAccount's secrets.
//
// A name in that list may also be that of another sort of Secret, or of one that is yet to be made, and those must
// stay. So the controller remembers which names it has seen to be tokens. Like upstream's, it misses a token that is
// deleted while it does not run.
var TokenReferences = control.Controller[*corev1.ServiceAccount]{
	Identity: control.Identity{Name: "serviceaccount-token-references", Component: "serviceaccount-token-controller"},
	For:      kinds.ServiceAccounts,
	Uses:     []control.Access{kinds.ServiceAccounts.Read(control.Update), kinds.Secrets.Read()},
	Plan:     planReferences,
}

func planReferences(v control.View, account *corev1.ServiceAccount) (p control.Plan[*corev1.ServiceAccount]) {
	if len(account.Secrets) == 0 {
		return p
	}
	earlier, _ := control.Recall[sets.Set[string]](v)
	present, deleted := sets.New[string](), sets.New[string]()
	var checks []control.Check
	for _, ref := range account.Secrets {
		switch secret, exists := kinds.Secrets.Get(v, account.Namespace, ref.Name); {
		case exists && isTokenOf(secret, account):
			present.Insert(ref.Name)
		case !exists && earlier.Has(ref.Name):
			deleted.Insert(ref.Name)
			checks = append(checks,
				control.Gone(control.Ref{Resource: kinds.Secrets.Resource, Namespace: account.Namespace, Name: ref.Name}))
		}
	}
	p.Memory = control.Remember(present.Union(deleted)) // the write may fail
	if len(deleted) > 0 {
		p.Add(kinds.ServiceAccounts.Update(account, func(account *corev1.ServiceAccount) {
			account.Secrets = slices.DeleteFunc(account.Secrets, func(ref corev1.ObjectReference) bool { return deleted.Has(ref.Name) })
		}).Provided(checks...))
		p.Why = fmt.Sprintf("it lists the deleted tokens %q", sets.List(deleted))
	}
	return p
}
