package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/storage/store"
)

// AuditConfig says which requests are recorded, and where. Either both fields are set, or neither.
type AuditConfig struct {
	// Backend is run and shut down by the server.
	Backend audit.Backend
	Policy  audit.PolicyRuleEvaluator
}

// records reports whether the policy wants a request. The fast path leaves such a request to the library's handler,
// which records its bodies and the annotations of admission.
func (c AuditConfig) records(asked authorizer.Attributes) bool {
	return c.Policy != nil && c.Policy.EvaluatePolicyRule(asked).Level != auditapi.LevelNone
}

// isAudited is AuditConfig.records for a request that has passed the filters.
func (s *Server) isAudited(req *http.Request) bool {
	return s.config.Audit.Policy != nil && audit.AuditContextFrom(req.Context()).Enabled()
}

// startAudit runs the backend until the last request has ended, and then has it send what it has buffered.
func (s *Server) startAudit() error {
	backend := s.config.Audit.Backend
	if backend == nil {
		return nil
	}
	lastRequestEnded := s.requests.ended
	if err := backend.Run(lastRequestEnded); err != nil {
		return fmt.Errorf("cannot start the audit log: %w", err)
	}
	s.background.Go(func() {
		<-lastRequestEnded
		backend.Shutdown()
	})
	return nil
}

// An ownWriteAudit records the writes that the server makes without any request, such as those of the objects that
// every cluster has. Upstream sends those to itself, and so has them in its log. They have no bodies to record.
type ownWriteAudit struct {
	AuditConfig
	resource schema.GroupVersionResource
	next     store.CommitHook // optional
}

// withOwnWrites adds the audit to the hook of a resource, which may be nil.
func (c AuditConfig) withOwnWrites(resource schema.GroupVersionResource, next store.CommitHook) store.CommitHook {
	if c.Policy == nil {
		return next
	}
	return ownWriteAudit{c, resource, next}
}

// Committed implements store.CommitHook.
func (a ownWriteAudit) Committed(ctx context.Context, obj runtime.Object, c store.Change) {
	if a.next != nil {
		a.next.Committed(ctx, obj, c)
	}
}

// Completed implements store.CommitHook. The backend may block, so it is not called inside the commit.
func (a ownWriteAudit) Completed(ctx context.Context, result runtime.Object, outcome store.Outcome) error {
	if _, requested := request.RequestInfoFrom(ctx); !requested {
		// A custom resource carries its version.
		a.resource.Version = cmp.Or(result.GetObjectKind().GroupVersionKind().Version, a.resource.Version)
		a.record(result.(metav1.Object), outcome)
	}
	if a.next == nil {
		return nil
	}
	return a.next.Completed(ctx, result, outcome)
}

func (a ownWriteAudit) record(obj metav1.Object, outcome store.Outcome) {
	verb, code := "update", int32(http.StatusOK)
	switch outcome {
	case store.Created:
		verb, code = "create", http.StatusCreated
	case store.Deleted:
		verb = "delete"
	}
	groups := []string{user.SystemPrivilegedGroup}
	rule := a.Policy.EvaluatePolicyRule(authorizer.AttributesRecord{
		User: &user.DefaultInfo{Name: user.APIServerUser, Groups: groups}, Verb: verb, ResourceRequest: true,
		APIGroup: a.resource.Group, APIVersion: a.resource.Version, Resource: a.resource.Resource,
		Namespace: obj.GetNamespace(), Name: obj.GetName(),
	})
	if rule.Level == auditapi.LevelNone || slices.Contains(rule.OmitStages, auditapi.StageResponseComplete) {
		return
	}
	now := metav1.NowMicro()
	a.Backend.ProcessEvents(&auditapi.Event{
		Level: auditapi.LevelMetadata, AuditID: uuid.NewUUID(), Stage: auditapi.StageResponseComplete,
		RequestURI: a.pathOf(obj), Verb: verb, User: authenticationv1.UserInfo{Username: user.APIServerUser, Groups: groups},
		ObjectRef: &auditapi.ObjectReference{
			APIGroup: a.resource.Group, APIVersion: a.resource.Version, Resource: a.resource.Resource,
			Namespace: obj.GetNamespace(), Name: obj.GetName(),
		},
		ResponseStatus: &metav1.Status{Code: code}, RequestReceivedTimestamp: now, StageTimestamp: now,
	})
}

func (a ownWriteAudit) pathOf(obj metav1.Object) string {
	root := path.Join("/apis", a.resource.Group, a.resource.Version)
	if a.resource.Group == "" {
		root = path.Join("/api", a.resource.Version)
	}
	if obj.GetNamespace() != "" {
		root = path.Join(root, "namespaces", obj.GetNamespace())
	}
	return path.Join(root, a.resource.Resource, obj.GetName())
}
