package resource

import (
	"encoding/json"
	"iter"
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

// A deviceID names a device in the whole cluster.
type deviceID struct{ Driver, Pool, Device string }

func (id deviceID) validate(at check.Field) {
	podspec.ValidateCSIDriverName(at.Child("driver"), id.Driver)
	validatePoolName(at.Child("pool"), id.Pool)
	at.Child("device").Is(id.Device, check.DNSLabel)
}
