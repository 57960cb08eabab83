package control

import (
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// WholeCluster is the For of a controller that shares something out among many objects, such as
// addresses or a rate. Its passes run one at a time, and each sees the writes of all before it.
var WholeCluster = Kind[*Cluster]{Resource: wholeResource}

// A Cluster is the one object of [WholeCluster]. No server has it, so an event must name what it is About.
type Cluster struct{ metav1.PartialObjectMetadata }

var wholeResource = Resource{GroupVersionResource: schema.GroupVersionResource{Resource: "cluster"}, Kind: "Cluster"}

func newWholeTable(log *slog.Logger) *table {
	t := newTable(wholeResource, log)
	t.Reset([]Object{&Cluster{}}, 0)
	return t
}
