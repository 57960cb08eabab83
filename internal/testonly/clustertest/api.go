package clustertest

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// An API is an administrator's client of any cluster. Faults do not touch it. Its methods fail the test on an error.
type API struct {
	Client kubernetes.Interface
	// Namespace is where objects are, unless they name another.
	Namespace string

	t       *testing.T
	config  *rest.Config
	timeout time.Duration
	shared  bool     // other tests use the cluster too
	served  sync.Map // by kind, its metav1.APIResource
}

// A Target is an [API] or a [Cluster].
type Target interface{ api() *API }

func (c *API) api() *API { return c }

// How long to wait for something before the test fails.
const (
	virtualTimeout = 30 * time.Minute
	realTimeout    = 4 * time.Minute
)

func connect(t *testing.T, config *rest.Config, namespace string, timeout time.Duration) *API {
	t.Helper()
	c := &API{Namespace: namespace, t: t, config: rest.CopyConfig(config), timeout: timeout}
	c.config.QPS, c.config.WarningHandler = -1, rest.NoWarnings{}
	var err error
	c.Client, err = kubernetes.NewForConfig(c.config)
	c.must(err)
	return c
}

// Visit gives a test a new namespace in a cluster that others use too. The namespace, and whatever the
// test creates outside it, is deleted when the test ends.
func Visit(t *testing.T, config *rest.Config) *API {
	t.Helper()
	c := connect(t, config, "", realTimeout)
	c.shared = true
	c.Namespace = c.Create(`{apiVersion: v1, kind: Namespace, metadata: {generateName: test-}}`).GetName()
	Await(c, "default", func(*corev1.ServiceAccount) bool { return true }) // upstream refuses Pods until then
	return c
}

// RESTConfig configures further clients, such as one for custom resources.
func (c *API) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

func (c *API) deleteOnCleanup(obj *unstructured.Unstructured) {
	request := c.request(http.MethodDelete, obj.GroupVersionKind(), "").Name(obj.GetName())
	c.t.Cleanup(func() {
		if err := request.Do(context.Background()).Error(); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			c.must(err)
		}
	})
}

// request addresses a kind's collection. Namespace "" is the client's and "*" is all.
func (c *API) request(method string, kind schema.GroupVersionKind, namespace string) *rest.Request {
	c.t.Helper()
	root, resource := "/apis", c.resourceOf(kind)
	if kind.Group == "" {
		root = "/api"
	}
	return c.Client.CoreV1().RESTClient().Verb(method).AbsPath(path.Join(root, kind.Group, kind.Version)).
		NamespaceIfScoped(cmp.Or(namespace, c.Namespace), resource.Namespaced && namespace != "*").Resource(resource.Name).
		SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json")
}

// collection reads the objects of a kind that are the test's concern.
func (c *API) collection(kind schema.GroupVersionKind) *rest.Request {
	c.t.Helper()
	if c.shared {
		return c.request(http.MethodGet, kind, "")
	}
	return c.request(http.MethodGet, kind, "*")
}

func (c *API) resourceOf(kind schema.GroupVersionKind) metav1.APIResource {
	c.t.Helper()
	if known, found := c.served.Load(kind); found {
		return known.(metav1.APIResource)
	}
	served, err := c.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	c.must(err)
	for _, r := range served.APIResources {
		if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
			if kind.Group == "" || !strings.Contains(kind.Group, ".") || strings.HasSuffix(kind.Group, ".k8s.io") {
				c.served.Store(kind, r) // a custom kind can be defined anew
			}
			return r
		}
	}
	c.t.Fatalf("%s is not served", kind)
	return metav1.APIResource{}
}

func (c *API) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
