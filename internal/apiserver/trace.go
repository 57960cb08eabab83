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
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/trace"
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

// serveTrace answers a query for a trace. The filters have checked the right to list traces. Each change in the answer
// also needs the right to get its object.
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
		s.writeError(w, req,
			apierrors.NewBadRequest(
				fmt.Sprintf("a trace takes the parameters group, kind and name, and optionally the numbers after and limit (%d at most)", trace.MostChanges)))
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, s.config.Trace.Trace(tracerecorder.Query{
		Ref: of, After: after, Limit: min(int(limit), trace.MostChanges), MayGet: s.mayGet(req.Context()), OwnersOf: s.ownersOf,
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
