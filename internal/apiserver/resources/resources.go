// Package resources lists the built-in kinds. Each API group has a subpackage, with a file for each kind. To add a
// kind, declare a registry.Kind there and list it in the subpackage's Group. A new group is also listed in Groups
// here, and in ../openapi/generate.go.
//
// Three subpackages are not groups: check has the helpers for validation, podspec the rules of Pod specs, and
// allocator hands out cluster IPs and node ports.
package resources

import (
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/admissionregistration"
	"github.com/setpoint/setpoint/internal/apiserver/resources/apps"
	"github.com/setpoint/setpoint/internal/apiserver/resources/authentication"
	"github.com/setpoint/setpoint/internal/apiserver/resources/authorization"
	"github.com/setpoint/setpoint/internal/apiserver/resources/autoscaling"
	"github.com/setpoint/setpoint/internal/apiserver/resources/batch"
	"github.com/setpoint/setpoint/internal/apiserver/resources/certificates"
	"github.com/setpoint/setpoint/internal/apiserver/resources/coordination"
	"github.com/setpoint/setpoint/internal/apiserver/resources/core"
	"github.com/setpoint/setpoint/internal/apiserver/resources/discovery"
	"github.com/setpoint/setpoint/internal/apiserver/resources/events"
	"github.com/setpoint/setpoint/internal/apiserver/resources/flowcontrol"
	"github.com/setpoint/setpoint/internal/apiserver/resources/networking"
	"github.com/setpoint/setpoint/internal/apiserver/resources/node"
	"github.com/setpoint/setpoint/internal/apiserver/resources/policy"
	"github.com/setpoint/setpoint/internal/apiserver/resources/rbac"
	"github.com/setpoint/setpoint/internal/apiserver/resources/resource"
	"github.com/setpoint/setpoint/internal/apiserver/resources/scheduling"
	"github.com/setpoint/setpoint/internal/apiserver/resources/storage"
	"github.com/setpoint/setpoint/internal/apiserver/resources/storagemigration"
)

// Groups returns the stable group versions; prerelease.go has the others.
// When a short name or kind is ambiguous, clients pick
// the earlier one.
func Groups() []registry.Group {
	return []registry.Group{
		core.Group,
		apps.Group,
		events.Group,
		authentication.Group,
		authorization.Group,
		autoscaling.Group,
		autoscaling.GroupV1,
		batch.Group,
		certificates.Group,
		networking.Group,
		policy.Group,
		rbac.Group,
		storage.Group,
		admissionregistration.Group,
		scheduling.Group,
		coordination.Group,
		node.Group,
		discovery.Group,
		resource.Group,
		flowcontrol.Group,
		storagemigration.Group,
	}
}
