package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// withTraceOrigin puts into the context what a write says of itself, for the trace: its field manager, and the
// reconcile that made it.
func (s *Server) withTraceOrigin(next http.Handler) http.Handler {
	if s.config.Trace == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet {
			program, _, _ := strings.Cut(req.UserAgent(), "/")
			manager := strings.Clone(
				sanitize.Truncate(cmp.Or(req.URL.Query().Get("fieldManager"), program), validation.FieldManagerMaxLength))
			ctx := tracerecorder.WithManager(req.Context(), &manager)
			if pass := trace.PassFrom(req.Header.Get(trace.PassHeader)); pass != nil {
				ctx = trace.WithPass(ctx, pass)
			}
			req = req.WithContext(ctx)
		}
		next.ServeHTTP(w, req)
	})
}

// traceAPI serves traces, and lists them in discovery, where `kubectl create role` looks a resource up. The entry has
// no verbs, because a trace is no list of objects: so the garbage collector, the deletion of a namespace, kubectl
// api-resources and all other clients that go through every resource pass it by.
func (s *Server) traceAPI() extension.StandIn {
	version := schema.GroupVersion{Group: trace.Group, Version: "v1"}
	resources := func() []metav1.APIResource {
		return []metav1.APIResource{
			{Name: trace.Resource, SingularName: "trace", Kind: "Trace", Namespaced: true, Verbs: metav1.Verbs{}},
		}
	}
	return extension.StandIn{
		Version: version, Resources: resources, Offered: func() bool { return s.config.Trace != nil },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if strings.TrimSuffix(req.URL.Path, "/") == "/apis/"+version.String() {
				discovery.NewAPIVersionHandler(s.codecs, version, discovery.APIResourceListerFunc(resources)).ServeHTTP(w, req)
			} else {
				s.serveTrace(w, req)
			}
		}),
	}
}

// serveTrace answers a query for a trace. The filters have checked the right to list traces. Each change in the answer
// also needs the right to get its object.
func (s *Server) serveTrace(w http.ResponseWriter, req *http.Request) {
	info, _ := request.RequestInfoFrom(req.Context())
	if req.URL.Path != trace.Path(info.Namespace) || info.Verb != "list" || info.Name != "" {
		s.writeNotFound(w, req)
		return
	}
	params := req.URL.Query()
	after, afterErr := strconv.ParseUint(cmp.Or(params.Get("after"), "0"), 10, 64)
	limit, limitErr := strconv.ParseUint(cmp.Or(params.Get("limit"), strconv.Itoa(trace.MostChanges)), 10, 31)
	people, peopleErr := strconv.ParseUint(cmp.Or(params.Get("people"), "0"), 10, 31)
	of := trace.Ref{Group: params.Get("group"), Kind: params.Get("kind"), Namespace: info.Namespace, Name: params.Get("name")}
	if of.Kind == "" || of.Name == "" || cmp.Or(afterErr, limitErr, peopleErr) != nil {
		s.writeError(w, req, apierrors.NewBadRequest(fmt.Sprintf("a trace is of one object, as in `setpoint trace KIND/NAME`: "+
			"it takes the parameters group, kind and name, and optionally the numbers after, limit and people (%d at most)",
			trace.MostChanges)))
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, s.config.Trace.Trace(tracerecorder.Query{
		Ref: of, After: after, Limit: min(int(limit), trace.MostChanges), People: min(int(people), trace.MostChanges),
		MayGet: s.mayGet(req.Context()), OwnersOf: s.ownersOf,
	}), w)
}

func (s *Server) mayGet(ctx context.Context) func(resource schema.GroupResource, namespace, name string) bool {
	requester, _ := request.UserFrom(ctx)
	return func(resource schema.GroupResource, namespace, name string) bool {
		decision, _, _ := s.authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: requester, Verb: "get", ResourceRequest: true, APIGroup: resource.Group,
			Resource: resource.Resource, Namespace: namespace, Name: name,
		})
		return decision == authorizer.DecisionAllow
	}
}

// ownersOf returns the owner references of a stored owner, if it is of a built-in kind.
func (s *Server) ownersOf(namespace string, owner metav1.OwnerReference) []metav1.OwnerReference {
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
	if stored := s.Stored(resource.GroupResource()); stored != nil && stored.IsDecoded() {
		if obj, exists := stored.Peek(namespacePrefix(stored, namespace) + owner.Name).(metav1.Object); exists &&
			obj.GetUID() == owner.UID {
			return obj.GetOwnerReferences()
		}
	}
	return nil
}
