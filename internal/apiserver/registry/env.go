package registry

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/auth/rbac"
)

// An Env is what the API server provides to the kinds that it serves.
type Env struct {
	Features features.Set
	Scheme   *runtime.Scheme
	Codecs   serializer.CodecFactory
	// Storage says where to keep a resource.
	Storage func(resource schema.GroupResource, prefix string, codec runtime.Codec) generic.RESTOptions
	Cache   Cache
	// Client makes requests as the server itself, from Start on.
	Client     kubernetes.Interface
	Authorizer authorizer.Authorizer
	// Policy is the stored roles and bindings, and DefaultRoles those that must be among them.
	Policy       *rbac.Policy
	DefaultRoles *defaultroles.Set
	Tokens       Tokens
	// Bearers authenticates bearer tokens of every type.
	Bearers authenticator.Token
	Nodes   Nodes
	// Address is the server's HOST:PORT, or "" if it has no socket.
	Address string
	// Ranges has no zero field once the kinds are open.
	Ranges ServiceRanges
	// Shared says that other replicas serve the same objects.
	Shared bool
	// Subscribe reports each object of a built-in resource that changes. Changed must be quick and must not write.
	Subscribe func(resource schema.GroupResource, changed func(metav1.Object)) (stop func())
	Log       *slog.Logger

	startHooks []*startHook
	// term is the context that Advertise was last given. Among replicas, this one leads until that ends.
	term   atomic.Pointer[context.Context]
	opened map[reflect.Type]rest.Storage // by the Go type of the objects
}

// Tokens issues the tokens of service accounts.
type Tokens interface {
	// Issue answers a valid request, in its status.
	Issue(account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error
}

// Nodes answers what only the node of a Pod knows.
type Nodes interface {
	Simulates(node *corev1.Node) bool
	// StandIn reports whether simulated Pods stand in for their programs, in a cluster that has these nodes.
	StandIn(all []*corev1.Node) bool
	// Linger is how long a Pod that is deleted without a grace period is shown as terminating.
	Linger() time.Duration
	// Log opens the log that valid options ask for. They name one of the Pod's containers.
	Log(ctx context.Context, node *corev1.Node, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error)
	// Stream returns the handler for the options of exec, attach or portforward. The node is not simulated.
	Stream(ctx context.Context, node *corev1.Node, pod *corev1.Pod,
		options runtime.Object, fail func(error)) (http.Handler, error)
}
