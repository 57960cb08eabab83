package engine

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// AskOpenAPI returns a group version's OpenAPI v3 document, which needs no declaration and no rights.
func (p *Reconcile) AskOpenAPI(version schema.GroupVersion) ([]byte, error) {
	root := object.Ref{Resource: object.Resource{GroupVersionResource: version.WithResource("")}}
	// The subresource only tells this question from that of AskDiscovery.
	asked := question{verb: object.Get, Query: apiclient.Query{Of: root, Subresource: "openapi"}}
	known := p.questions.put(asked, func(ctx context.Context, h *Handle) (r reply) {
		r.body, r.err = h.client.OpenAPI(ctx, version)
		return r
	})
	return known.body, known.err
}
