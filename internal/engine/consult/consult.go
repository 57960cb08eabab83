// Package consult is how a controller is asked what it would do about one object, without running it.
// Package control answers, by way of package host, so that none of this is public API.
package consult

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Resource converts to and from control's.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// A Panel puts a case to the controller of that name.
type Panel func(controller string, c Case) (Opinion, error)

// A Case is an object, and a way to read the rest of the cluster.
type Case struct {
	Resource Resource
	Subject  runtime.Object
	Now      time.Time
	// Read returns the objects that a plan asks for. It may block.
	Read func(Need) []runtime.Object
	// Discover returns what the cluster serves, and the error of each group version that does not answer.
	Discover func() ([]*metav1.APIResourceList, map[schema.GroupVersion]error)
}

// A Need is one question of a plan.
type Need struct {
	Resource     Resource
	MetadataOnly bool
	// Namespace, Name and Selector each narrow it, if they are set.
	Namespace, Name string
	Selector        labels.Selector
	// Related is for an index, which no server can look up. The answer must hold all objects that may
	// have to do with the subject, and may hold more.
	Related bool
}

// An Opinion is a plan, as far as it can be told without values.
type Opinion struct {
	Why     string
	Waiting []Ref
	// Steps are the writes that are due, apart from the status.
	Steps []Step
}

// A Ref names an object, which need not exist.
type Ref struct {
	Resource        Resource
	Namespace, Name string
}

// A Step is a write.
type Step struct {
	Verb   string
	Target Ref
}
