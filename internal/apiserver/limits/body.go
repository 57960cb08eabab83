// Package limits refuses requests that are small and yet would take much memory or time: YAML aliases that expand,
// deep nesting, huge maps and quantities, costly patches, and objects with thousands of errors.
//
// The libraries that handle such requests cannot be interrupted, so a timeout would not stop them. Each check therefore
// comes before the work: in a filter ([BodyChecker], [CheckLabelSelector]), in the decoders ([Codecs]), in admission
// ([Admission]), or in the client of a webhook ([WrapWebhook]).
package limits

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	sigsyaml "sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// MaxRequestBytes is the largest body that the server reads, as upstream.
const MaxRequestBytes = 3 << 20

// A BodyChecker checks the bodies of writes before any handler decodes them.
type BodyChecker struct {
	// Routes are those of the built-in kinds, by paths such as "apps/v1/deployments/scale".
	Routes     registry.Routes
	Quantities *quantity.Checker
	// Cache and Client read the object that a patch applies to.
	Cache  registry.Cache
	Client kubernetes.Interface
}

// Check returns an error for the client if a body is too costly. It skips what the decoders of [Codecs] will check.
func (c *BodyChecker) Check(ctx context.Context, body []byte, mediaType string, info *request.RequestInfo) error {
	if mediaType == runtime.ContentTypeProtobuf {
		return nil
	}
	if strings.HasSuffix(mediaType, "yaml") && !json.Valid(body) {
		if err := checkAliases(body); err != nil {
			return err
		}
		body, _ = sigsyaml.YAMLToJSON(body) // the handler reports what is wrong with it
	}
	if err := checkNesting(body); err != nil {
		return err
	}
	patchType := types.PatchType(mediaType)
	route := c.Routes[path.Join(info.APIGroup, info.APIVersion, info.Resource, info.Subresource)]
	switch {
	case patchType == types.JSONPatchType:
		return cmp.Or(checkWidthInJSON(body, false), c.checkJSONPatchCost(ctx, body, info))
	case route == nil:
		return cmp.Or(checkWidthInJSON(body, false), checkOwnersInJSON(body))
	case patchType != types.StrategicMergePatchType && patchType != types.ApplyYAMLPatchType:
		return nil
	}
	// The results of these two pass no decoder. They can set a quantity only in the place that it has in the patch.
	empty := route.New()
	if err := c.Quantities.JSON(body, kindOf(empty)); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if err := checkWidthInJSON(body, true); err != nil {
		return err
	}
	if patchType == types.StrategicMergePatchType {
		return c.checkMergeCost(ctx, body, info, empty)
	}
	return nil
}
