package setpointtest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// SilenceNode stops the heartbeats of a node, such as "node-2". Its Ready condition turns Unknown after 50 s, and its
// Pods are evicted five minutes later. The returned function brings the node back.
func (c *Cluster) SilenceNode(name string) (end func()) {
	c.t.Helper()
	c.Patch("node/"+name, fmt.Sprintf(`metadata: {annotations: {%q: "true"}}`, simulated.Silent))
	return func() { c.Patch("node/"+name, fmt.Sprintf(`metadata: {annotations: {%q: null}}`, simulated.Silent)) }
}

// CrashImage makes every container of an image exit with code 1 as soon as it runs, which leads to CrashLoopBackOff.
// The returned function ends the fault, and each container then recovers when its back-off is over.
func (c *Cluster) CrashImage(image string) (end func()) {
	c.t.Helper()
	return c.listImage(simulated.CrashingImages, image)
}

// FailPull makes pulls of an image fail, so that its new containers wait in ImagePullBackOff. Containers that already
// run are not affected. The returned function ends the fault.
func (c *Cluster) FailPull(image string) (end func()) {
	c.t.Helper()
	return c.listImage(simulated.UnpullableImages, image)
}

// listImage adds an image to the comma-separated list in an annotation of every node, until end is called.
func (c *Cluster) listImage(annotation, image string) (end func()) {
	c.t.Helper()
	if image == "" || strings.ContainsAny(image, ", ") {
		c.t.Fatalf("%q is not the name of an image", image)
	}
	edit := func(change func(images []string) []string) {
		c.annotateNodes(annotation, func(list string) string {
			return strings.Join(change(strings.FieldsFunc(list, func(r rune) bool { return r == ',' })), ",")
		})
	}
	edit(func(images []string) []string { return append(images, image) })
	return sync.OnceFunc(func() {
		edit(func(images []string) []string {
			return slices.DeleteFunc(images, func(other string) bool { return other == image })
		})
	})
}

func (c *Cluster) annotateNodes(annotation string, change func(string) string) {
	c.t.Helper()
	nodes := c.objects.client.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	list, err := nodes.List(context.Background(), metav1.ListOptions{})
	c.must(err)
	for _, node := range list.Items {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, annotation,
			change(node.GetAnnotations()[annotation]))
		_, err := nodes.Patch(context.Background(), node.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		c.must(err)
	}
}
