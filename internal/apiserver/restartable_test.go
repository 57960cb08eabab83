package apiserver_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testkit/manifest"
)

var thorough = flag.Bool("thorough", false, "search longer for writes that change nothing, and for objects that stop a start")

// A restartable is a cluster on a data folder, in virtual time, with an administrator's client of any kind.
type restartable struct {
	*cluster.Cluster
	t      *testing.T
	opts   cluster.Options
	client *http.Client
	served []servedResource
}

type servedResource struct {
	metav1.APIResource
	version schema.GroupVersion
}

// onFolder runs a test in a bubble. The server can dial nothing: hanging.example never answers, and all else refuses.
func onFolder(t *testing.T, opts cluster.Options, test func(*testing.T, *restartable)) {
	synctest.Test(t, func(t *testing.T) {
		opts.DataDir = cmp.Or(opts.DataDir, t.TempDir())
		opts.Dial = func(ctx context.Context, _, address string) (net.Conn, error) {
			if strings.HasPrefix(address, "hanging.example:") {
				select {
				case <-ctx.Done():
				case <-t.Context().Done():
				}
			}
			return nil, errors.New("connection refused")
		}
		c := &restartable{t: t, opts: opts}
		c.start()
		t.Cleanup(func() { must(t, c.Close()) })
		c.discover()
		test(t, c)
	})
}

func (c *restartable) start() {
	c.t.Helper()
	started, err := cluster.Start(c.t.Context(), c.opts)
	must(c.t, err)
	c.Cluster = started
	c.client, err = rest.HTTPClientFor(c.Config())
	must(c.t, err)
}

func (c *restartable) restart() {
	c.t.Helper()
	must(c.t, c.Close())
	c.start()
}

// advance lets virtual time pass.
func (c *restartable) advance(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func (c *restartable) discover() {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(c.Config()).ServerGroupsAndResources()
	must(c.t, err)
	c.served = nil
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, resource := range list.APIResources {
			c.served = append(c.served, servedResource{resource, version})
		}
	}
	slices.SortFunc(c.served, func(a, b servedResource) int { return cmp.Compare(a.path(""), b.path("")) })
}

// path is that of the collection, or of all namespaces' for "".
func (r servedResource) path(namespace string) string {
	root := "/apis"
	if r.version.Group == "" {
		root = "/api"
	}
	if !r.Namespaced || namespace == "" {
		return path.Join(root, r.version.String(), r.Name)
	}
	return path.Join(root, r.version.String(), "namespaces", namespace, r.Name)
}

func (c *restartable) resourceOf(obj *unstructured.Unstructured) servedResource {
	c.t.Helper()
	i := slices.IndexFunc(c.served, func(r servedResource) bool {
		return r.version.WithKind(r.Kind) == obj.GroupVersionKind() && !strings.Contains(r.Name, "/")
	})
	if i < 0 {
		c.t.Fatalf("%s is not served", obj.GroupVersionKind())
	}
	return c.served[i]
}

func (c *restartable) collectionOf(obj *unstructured.Unstructured) string {
	return c.resourceOf(obj).path(cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault))
}

func (c *restartable) pathOf(obj *unstructured.Unstructured) string {
	return c.collectionOf(obj) + "/" + obj.GetName()
}

// send returns the answer, and whether it tells of success.
func (c *restartable) send(method, path, contentType string, body []byte) (answer []byte, ok bool) {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.Config().Host+path, bytes.NewReader(body))
	must(c.t, err)
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	if contentType == runtime.ContentTypeProtobuf {
		req.Header.Set("Accept", contentType)
	}
	response, err := c.client.Do(req)
	must(c.t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	must(c.t, err)
	return answer, response.StatusCode < http.StatusMultipleChoices
}

func (c *restartable) mustSend(method, path, contentType string, body []byte) []byte {
	c.t.Helper()
	answer, ok := c.send(method, path, contentType, body)
	if !ok {
		c.t.Fatalf("%s %s: %.500s", method, path, answer)
	}
	return answer
}

func (c *restartable) get(path string) *unstructured.Unstructured {
	c.t.Helper()
	obj := &unstructured.Unstructured{}
	must(c.t, obj.UnmarshalJSON(c.mustSend(http.MethodGet, path, "", nil)))
	return obj
}

func (c *restartable) list(path string) []unstructured.Unstructured {
	c.t.Helper()
	list := &unstructured.UnstructuredList{}
	must(c.t, list.UnmarshalJSON(c.mustSend(http.MethodGet, path, "", nil)))
	return list.Items
}

func (c *restartable) mergePatch(path, patch string) {
	c.t.Helper()
	c.mustSend(http.MethodPatch, path, string(types.MergePatchType), []byte(patch))
}

// create makes the objects of a YAML stream, and returns their paths.
func (c *restartable) create(text string) (paths []string) {
	c.t.Helper()
	objects, err := manifest.Parse([]byte("---\n" + text))
	must(c.t, err)
	for _, obj := range objects {
		c.mustSend(http.MethodPost, c.collectionOf(obj), runtime.ContentTypeJSON, c.asJSON(obj.Object))
		paths = append(paths, c.pathOf(obj))
	}
	return paths
}

func (c *restartable) asJSON(value any) []byte {
	encoded, err := json.Marshal(value)
	must(c.t, err)
	return encoded
}
