// Package explain decides whether an object is settled, and if not, follows what it waits for down to the cause.
//
// It only reads, and works on any cluster. Where a controller is responsible, it runs that controller's plan and
// quotes it. What only a kubelet, the scheduler or admission can know, it takes from the status and the events.
package explain

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/cronjob"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/deployment"
	"github.com/setpoint/setpoint/internal/controllers/endpoints"
	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/controllers/namespace"
	"github.com/setpoint/setpoint/internal/controllers/protection"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/controllers/volumebinder"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

var sliceController = endpoints.Slices(endpoints.SliceOptions{})

// evaluatedControllers are the controllers whose plans are evaluated.
var evaluatedControllers = []control.Runner{
	cronjob.Controller, daemonset.Controller, deployment.Controller, garbagecollector.Controller, jobController,
	namespace.Controller,
	protection.Claims, replicaset.Controller, replicaset.ReplicationController, sliceController,
	statefulset.Controller, volumebinder.Claims,
}

// An Explainer answers for one cluster. It keeps nothing between answers, and is safe for concurrent use.
type Explainer struct {
	*reader.Client
	// Cached optionally has all objects of a collection, which are then not fetched.
	Cached func(reader.Collection) (objects []control.Object, has bool)
}

// New returns an Explainer, and makes no request.
func New(config *rest.Config) (e *Explainer, err error) {
	e = &Explainer{}
	if e.Client, err = reader.New(config); err != nil {
		return nil, err
	}
	return e, nil
}

// Object explains one object. It fails with the server's error if the object is missing or may not be read. It also
// fails if it could read nothing that shows the object's state, because to call it settled would be a guess.
func (e *Explainer) Object(ctx context.Context, ref control.Ref) (*Report, error) {
	a := e.newAnalysis(ctx)
	ref.Resource = inKnownVersion(ref.Resource)
	obj, err := a.object(reader.Collection{Resource: ref.Resource, Namespace: ref.Namespace}, ref.Name)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", reader.Spell(ref.Resource.Kind, ref.Namespace, ref.Name, ""), err)
	}
	a.now = e.Now() // the first answer has given the server's time
	f := a.examineAsked(ref.Resource, obj)
	if ref.Resource == kinds.Namespaces.Resource && obj.GetDeletionTimestamp() == nil {
		if err := a.addContents(f); err != nil {
			return nil, err
		}
	}
	report, err := a.report(ref.Namespace, f)
	if err == nil && f.isUnreadable && f.State == Settled {
		return nil, fmt.Errorf("cannot tell how %s stands: %s", reader.Spell(f.Kind, f.Namespace, f.Name, ""),
			strings.Join(report.Unseen, "; "))
	}
	return report, err
}

// Namespace explains all that is unsettled in a namespace, or for "" in the whole cluster.
func (e *Explainer) Namespace(ctx context.Context, name string) (*Report, error) {
	a := e.newAnalysis(ctx)
	findings, err := a.survey(name)
	if err != nil {
		return nil, err
	}
	report, err := a.report(name, findings...)
	if err == nil {
		report.isSurvey = true
	}
	return report, err
}
