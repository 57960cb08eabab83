package secretmakers

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// isMisspelt reports whether no Secret has a name, and one has nearly that name.
func isMisspelt(v control.View, namespace, name string) bool {
	if _, found := kinds.Secrets.Get(v, namespace, name); found {
		return false
	}
	return slices.ContainsFunc(kinds.Secrets.List(v, namespace, labels.Everything()), func(other *corev1.Secret) bool {
		return oneSlipApart(name, other.Name)
	})
}

// oneSlipApart reports whether two names differ in one character, or in the order of two neighbours. A difference in a
// digit does not count, because programs number what they make.
func oneSlipApart(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return a != b && (len(a) <= 1 && len(b) <= 1 || swapped) && !strings.ContainsAny(a+b, "0123456789")
}
