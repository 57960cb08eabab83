package resource

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

// atMost is check.Each for a list with a limit. It yields nothing of a longer one, whose items may be costly to check.
func atMost[T any](at check.Field, items []T, limit int) iter.Seq2[check.Field, T] {
	at.MaxItems(len(items), limit)
	if len(items) > limit {
		items = nil
	}
	return check.Each(at, items)
}

// validateObject requires a JSON object of at most so many bytes.
func validateObject(at check.Field, raw []byte, limit int) {
	if !at.Require(len(raw) > 0) || !at.Passes(func() { at.MaxBytes(len(raw), limit) }) {
		return
	}
	var object map[string]json.RawMessage
	if at.Must(json.Unmarshal(raw, &object) == nil, "<value omitted>", "must be a valid JSON object") {
		at.Require(object != nil)
	}
}

func validatePoolName(at check.Field, name string) {
	if !at.Need(name) {
		return
	}
	at.MaxBytes(len(name), resourcev1.PoolNameMaxLength)
	for part := range strings.SplitSeq(name, "/") {
		at.Is(part, check.DNSSubdomain)
	}
}

// validateAttributeName checks "name" or "driver.example.com/name".
func validateAttributeName(at check.Field, name string) {
	if !at.Need(name) {
		return
	}
	if domain, id, qualified := strings.Cut(name, "/"); qualified {
		podspec.ValidateCSIDriverName(at, domain)
		name = id
	}
	at.MaxBytes(len(name), resourcev1.DeviceMaxIDLength)
	at.Need(name, content.IsCIdentifier)
}

// validateFullName checks "driver.example.com/name".
func validateFullName(at check.Field, name string) {
	validateAttributeName(at, name)
	at.Must(name == "" || strings.Contains(name, "/"), name, "must include a domain")
}

// validateBindingConditions checks the two lists of a device, or of an allocated one. Each needs the other.
func validateBindingConditions(at check.Field, awaited, failing []string) {
	seen := check.Unique[string]{}
	for at, condition := range atMost(at.Child("bindingConditions"), awaited, resourcev1.BindingConditionsMaxSize) {
		at.Is(condition, check.QualifiedName)
		seen.Add(at, condition)
	}
	seen = check.Unique[string]{}
	for at, condition := range atMost(at.Child("bindingFailureConditions"), failing, resourcev1.BindingFailureConditionsMaxSize) {
		at.Is(condition, check.QualifiedName)
		at.Must(!slices.Contains(awaited, condition), condition, "must not be one of the bindingConditions too")
		seen.Add(at, condition)
	}
	at.Child("bindingConditions").Must(len(awaited) > 0 || len(failing) == 0, awaited, "are required with bindingFailureConditions")
	at.Child("bindingFailureConditions").Must(len(failing) > 0 || len(awaited) == 0, failing, "are required with bindingConditions")
}

func validateSkippedOperations(at check.Field, operations []resourcev1.SkipNodeOperation) {
	seen := check.Unique[resourcev1.SkipNodeOperation]{}
	for at, operation := range check.Each(at, operations) {
		check.OneOf(at, operation, resourcev1.SkipNodeOperationAll, resourcev1.SkipNodeOperationNodePrepareResources,
			resourcev1.SkipNodeOperationNodeUnprepareResources)
		seen.Add(at, operation)
	}
}

// A deviceID names a device in the whole cluster.
type deviceID struct{ Driver, Pool, Device string }

func (id deviceID) validate(at check.Field) {
	podspec.ValidateCSIDriverName(at.Child("driver"), id.Driver)
	validatePoolName(at.Child("pool"), id.Pool)
	at.Child("device").Is(id.Device, check.DNSLabel)
}
