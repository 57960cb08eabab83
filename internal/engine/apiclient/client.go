// Package apiclient makes the controller runtime's requests to the API server, for any resource and without a scheme
// for custom types. Where metadata is enough, it asks for no more.
package apiclient

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"path"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/discovery"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/object"
)

const (
	// RequestTimeout bounds every request but a watch.
	RequestTimeout = time.Minute

	acceptWhole = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// Servers that cannot trim an object send all of it, and the rest is ignored.
	acceptMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	acceptMetadataList = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// A Client makes requests for any resource as one identity. It is safe for concurrent use.
type Client struct {
	typed, metadata *rest.RESTClient
	connection      *http.Client
	encoder         runtime.Encoder
	fieldManager    string
	fastPath        FastPath             // optional
	term            *leaderelection.Term // guards the fast path
}

// New returns a client that writes as a field manager. The controller's name goes into its User-Agent.
func New(config *rest.Config, fieldManager, controller string) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = path.Join(fieldManager, controller) // servers name the manager after the first part
	config.GroupVersion = &schema.GroupVersion{Version: "v1"}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, acceptWhole
	config.WarningHandler = rest.NoWarnings{}        // warnings are meant for whoever wrote the Pod template
	if config.QPS > 0 && config.RateLimiter == nil { // or each of the two clients would get that rate
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(config.Burst, rest.DefaultBurst))
	}
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{
		connection: connection, fieldManager: fieldManager,
		encoder: protobuf.NewSerializer(clientscheme.Scheme, clientscheme.Scheme),
	}
	config.NegotiatedSerializer = clientscheme.Codecs.WithoutConversion()
	if c.typed, err = rest.RESTClientForConfigAndClient(config, connection); err != nil {
		return nil, err
	}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	c.metadata, err = rest.RESTClientForConfigAndClient(config, connection)
	return c, err
}

// Discovery returns a discovery client on the same connection.
func (c *Client) Discovery(config *rest.Config) (*discovery.DiscoveryClient, error) {
	return discovery.NewDiscoveryClientForConfigAndClient(config, c.connection)
}

func newRequest(via *rest.RESTClient, method string, resource object.Resource, namespace string) *rest.Request {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return via.Verb(method).AbsPath(path.Join(root, resource.Group, resource.Version)).
		NamespaceIfScoped(namespace, namespace != "").Resource(resource.Resource)
}

func send(ctx context.Context, request *rest.Request) (*metav1.PartialObjectMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	answer := &metav1.PartialObjectMetadata{}
	return answer, decodeMetadata(request.SetHeader("Accept", acceptMetadata).Do(ctx), answer)
}

// decodeMetadata leaves into empty if the server answered with a Status of success.
func decodeMetadata[T runtime.Object](result rest.Result, into T) error {
	if err := result.Error(); err != nil {
		return err
	}
	obj, err := result.Get()
	if runtime.IsNotRegisteredError(err) {
		whole, _ := result.Raw()
		return json.Unmarshal(whole, into)
	}
	if trimmed, ok := obj.(T); ok {
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(trimmed).Elem())
	}
	return err
}
