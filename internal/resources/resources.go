// Package resources lists the built-in kinds. Each subpackage declares those of one API group.
package resources

import (
	"github.com/setpoint/setpoint/internal/registry"
	"github.com/setpoint/setpoint/internal/resources/admissionregistration"
	"github.com/setpoint/setpoint/internal/resources/apps"
	"github.com/setpoint/setpoint/internal/resources/authentication"
	"github.com/setpoint/setpoint/internal/resources/authorization"
	"github.com/setpoint/setpoint/internal/resources/autoscaling"
	"github.com/setpoint/setpoint/internal/resources/batch"
	"github.com/setpoint/setpoint/internal/resources/certificates"
	"github.com/setpoint/setpoint/internal/resources/coordination"
	"github.com/setpoint/setpoint/internal/resources/core"
	"github.com/setpoint/setpoint/internal/resources/discovery"
	"github.com/setpoint/setpoint/internal/resources/events"
	"github.com/setpoint/setpoint/internal/resources/networking"
	"github.com/setpoint/setpoint/internal/resources/node"
	"github.com/setpoint/setpoint/internal/resources/policy"
	"github.com/setpoint/setpoint/internal/resources/rbac"
	"github.com/setpoint/setpoint/internal/resources/resource"
	"github.com/setpoint/setpoint/internal/resources/scheduling"
	"github.com/setpoint/setpoint/internal/resources/storage"
)

// Groups returns every served group version. When a short name or kind is ambiguous, clients pick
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
	}
}
