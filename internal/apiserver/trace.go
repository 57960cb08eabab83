package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// witnessFor returns nil for the resources that are not traced: Events and Leases would soon push all else out.
func witnessFor(record *trace.Record, resource schema.GroupResource, sample runtime.Object, types *runtime.Scheme) store.Witness {
	if record == nil || resource == (schema.GroupResource{Resource: "events"}) || resource == (schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}) {
		return nil
	}
	_, custom := sample.(runtime.Unstructured)
	source := &trace.Source{Resource: resource, Custom: custom}
	version := resource.WithVersion("v1").GroupVersion()
	if kinds, _, err := types.ObjectKinds(sample); err == nil && !custom {
		for _, kind := range kinds {
			if kind.Version != runtime.APIVersionInternal {
				version = kind.GroupVersion()
			}
		}
	} else if !custom { // definitions and APIServices are held in a form that has no JSON names
		source.External = func(obj runtime.Object) (runtime.Object, error) {
			return extension.LoadTypes().Scheme.ConvertToVersion(obj, version)
		}
	}
	apiVersion, kind := version.String(), reflect.TypeOf(sample).Elem().Name()
	return func(ctx context.Context, obj runtime.Object, c store.Change) {
		w := trace.Write{
			Source: source, APIVersion: apiVersion, Kind: kind, Revision: c.Revision, User: user.APIServerUser, Size: max(c.Old.Size, c.New.Size),
			Old: trace.Version{Object: c.Old.Object, JSON: c.Old.Data}, New: trace.Version{Object: c.New.Object, JSON: c.New.Data},
		}
		if custom {
			w.APIVersion, w.Kind = obj.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
		}
		if asker, known := request.UserFrom(ctx); known {
			w.User = asker.GetName()
		}
		if info, known := request.RequestInfoFrom(ctx); known {
			w.Subresource = info.Subresource
		}
		record.Add(ctx, obj.(metav1.Object), w)
	}
}

// noteOrigin passes on what a write says of itself: its field manager, and the pass that it is of.
func (s *Server) noteOrigin(next http.Handler) http.Handler {
	if s.config.Trace == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet {
			program, _, _ := strings.Cut(req.UserAgent(), "/")
			manager := strings.Clone(sanitize.Cut(cmp.Or(req.URL.Query().Get("fieldManager"), program), validation.FieldManagerMaxLength))
			ctx := trace.WithManager(req.Context(), &manager)
			if pass := trace.PassFrom(req.Header.Get(trace.PassHeader)); pass != nil {
				ctx = trace.WithPass(ctx, pass)
			}
			req = req.WithContext(ctx)
		}
		next.ServeHTTP(w, req)
	})
}

// serveTrace is reached with the right to list traces. Each change in the answer takes the right to get its object too.
func (s *Server) serveTrace(w http.ResponseWriter, req *http.Request) {
	info, _ := request.RequestInfoFrom(req.Context())
	if s.config.Trace == nil || req.URL.Path != trace.Path(info.Namespace) || info.Verb != "list" || info.Name != "" {
		s.writeNotFound(w, req)
		return
	}
	params := req.URL.Query()
	after, afterErr := strconv.ParseUint(cmp.Or(params.Get("after"), "0"), 10, 64)
	limit, limitErr := strconv.ParseUint(cmp.Or(params.Get("limit"), strconv.Itoa(trace.MostChanges)), 10, 31)
	of := trace.Ref{Group: params.Get("group"), Kind: params.Get("kind"), Namespace: info.Namespace, Name: params.Get("name")}
	if of.Kind == "" || of.Name == "" || afterErr != nil || limitErr != nil {
		s.writeError(w, req, apierrors.NewBadRequest(fmt.Sprintf("a trace takes the parameters group, kind and name, and optionally the numbers after and limit (%d at most)", trace.MostChanges)))
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, s.config.Trace.Trace(trace.Query{
		Ref: of, After: after, Limit: min(int(limit), trace.MostChanges), MayGet: s.mayGet(req.Context()), OwnersOf: s.ownersOf,
	}), w)
}

func (s *Server) mayGet(ctx context.Context) func(resource schema.GroupResource, namespace, name string) bool {
	asker, _ := request.UserFrom(ctx)
	return func(resource schema.GroupResource, namespace, name string) bool {
		decision, _, _ := s.authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: asker, Verb: "get", ResourceRequest: true, APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name,
		})
		return decision == authorizer.DecisionAllow
	}
}

// ownersOf knows the built-in kinds.
func (s *Server) ownersOf(namespace string, owner metav1.OwnerReference) []metav1.OwnerReference {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
	if stored := s.Stored(resource.GroupResource()); stored != nil && stored.IsDecoded() {
		if obj, exists := stored.Peek(namespacePrefix(stored, namespace) + owner.Name).(metav1.Object); exists && obj.GetUID() == owner.UID {
			return obj.GetOwnerReferences()
		}
	}
	return nil
}
