package ui

import (
	"cmp"
	"context"
	"net/url"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

// A survey is all that is unsettled. Its order depends only on causes and names, so that its lines stay in place.
type survey struct {
	Groups   []*explain.Group   `json:"groups,omitempty"`
	Unjudged []*explain.Finding `json:"unjudged,omitempty"`
	Unseen   []string           `json:"unseen,omitempty"`
	// ClusterOwners are the owners of rows that have neither a row nor a namespace. An owner reference does not tell
	// the latter. Each has a state only if the groups could not hold it, because they are of one namespace.
	ClusterOwners []*explain.Finding `json:"clusterOwners,omitempty"`
}

func (s *Site) unsettled(ctx context.Context, c *connection, _ url.Values) (survey, error) {
	report, err := c.Namespace(ctx, s.mirror.namespace)
	if err != nil {
		return survey{}, err
	}
	sortFindings(report.Findings)
	sortFindings(report.Unjudged)
	groups := report.Groups()
	slices.SortFunc(groups, func(a, b *explain.Group) int {
		// Those without a cause come last.
		return cmp.Or(min(len(b.Cause), 1)-min(len(a.Cause), 1), cmp.Compare(a.Heading, b.Heading))
	})
	owners, err := s.clusterOwners(ctx, c)
	return survey{groups, report.Unjudged, report.Unseen, owners}, err
}

func sortFindings(findings []*explain.Finding) {
	slices.SortFunc(findings, func(a, b *explain.Finding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Group, b.Group))
	})
	for _, f := range findings {
		sortFindings(f.WaitingFor)
	}
}

func (s *Site) clusterOwners(ctx context.Context, c *connection) (findings []*explain.Finding, err error) {
	owners := s.mirror.otherOwners()
	if len(owners) == 0 {
		return nil, nil
	}
	served, err := c.Discover(ctx)
	if err != nil {
		return nil, err
	}
	done := sets.New[trace.Ref]()
	for owner := range owners {
		owner.Namespace = ""
		resource, found := served.Kind(owner.Group+"/", owner.Kind)
		if !found || resource.Namespaced || done.Has(owner) {
			continue
		}
		done.Insert(owner)
		finding := &explain.Finding{Group: owner.Group, Kind: owner.Kind, Name: owner.Name}
		if s.mirror.namespace != "" {
			// An owner that cannot be read stays without a verdict, and selecting it shows the error.
			if report, err := c.Object(ctx, control.Ref{Resource: resource, Name: owner.Name}); err == nil {
				finding = report.Findings[0]
			}
		}
		findings = append(findings, finding)
	}
	return findings, nil
}

func why(ctx context.Context, c *connection, params url.Values) (*explain.Report, error) {
	ref, err := c.resolve(ctx, params)
	if err != nil {
		return nil, err
	}
	return c.Object(ctx, ref)
}
