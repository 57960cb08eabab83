package control

import (
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
)

// Generated names have the server's own form.
const (
	randomLength  = 5
	longestPrefix = 63 - randomLength
)

// unsettledNames are generated names whose creates may have been stored, or may yet be, though no
// answer said so. Later creates use them first: the server then takes one of the two at most.
type unsettledNames []unsettledName

type unsettledName struct {
	prefix string
	ref    Ref
}

// settle forgets the names that the cache shows. It runs before a plan reads, so that a name is
// either still reserved or counted by the plan.
func (u *unsettledNames) settle(c *cache) {
	*u = slices.DeleteFunc(*u, func(n unsettledName) bool { return c.table(n.ref.Resource).peek(n.ref.key()) != nil })
}

// learn notes how a create went. A refusal settles nothing: the earlier attempt may be its very cause,
// as with a quota.
func (u *unsettledNames) learn(w *Write, err error) {
	if !w.creates() || w.body.GetGenerateName() == "" {
		return
	}
	name := unsettledName{w.body.GetGenerateName(), w.Target}
	switch known := slices.Index(*u, name); {
	case known >= 0 && (err == nil || apierrors.IsAlreadyExists(err)):
		*u = slices.Delete(*u, known, known+1)
	case known < 0 && err != nil && !isRefusal(err):
		*u = append(*u, name)
	}
}

// isRefusal reports whether the server certainly stored nothing.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code < http.StatusInternalServerError &&
		status.Status().Code != http.StatusRequestTimeout
}

// A namePicker names the creates of one pass.
type namePicker struct{ unused unsettledNames }

func (u *unsettledNames) picker() *namePicker { return &namePicker{slices.Clone(*u)} }

func (p *namePicker) name(w Write) Write {
	if !w.creates() || w.Target.Name != "" {
		return w
	}
	prefix := w.body.GetGenerateName()
	reusable := slices.IndexFunc(p.unused, func(n unsettledName) bool {
		return n.prefix == prefix && n.ref.Resource == w.Target.Resource && n.ref.Namespace == w.Target.Namespace
	})
	if reusable >= 0 {
		w.Target.Name = p.unused[reusable].ref.Name
		p.unused = slices.Delete(p.unused, reusable, reusable+1)
	} else {
		w.Target.Name = prefix[:min(len(prefix), longestPrefix)] + rand.String(randomLength)
	}
	w.body = shallowCopy(w.body)
	w.body.SetName(w.Target.Name)
	return w
}
