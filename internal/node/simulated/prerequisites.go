package simulated

import (
	"slices"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A prerequisite is something that a Pod must have before its sandbox is made. It is not checked again after that.
type prerequisite struct {
	// uses is what met reads.
	uses []control.Access
	// met reports whether the Pod has it. If not, it has called waitFor.
	met func(*simulation) bool
}

// prerequisites are all checked in each step, so that a Pod's events name everything that it lacks.
var prerequisites = []prerequisite{
	{[]control.Access{kinds.PersistentVolumeClaims.Read(), kinds.PersistentVolumes.Read()}, (*simulation).mountClaims},
	{[]control.Access{kinds.ConfigMaps.Read(), kinds.Secrets.Read()}, (*simulation).mountVolumes},
	{certificateUses, (*simulation).hasCertificates},
	{[]control.Access{kinds.ResourceClaims.Read()}, (*simulation).prepareDevices},
	{kinds.StorageUses(), (*simulation).hasAttachedVolumes},
}

// prerequisiteUses leaves out the kinds that the cluster does not serve.
func (s Settings) prerequisiteUses() (uses []control.Access) {
	for _, p := range prerequisites {
		uses = append(uses, p.uses...)
	}
	return slices.DeleteFunc(uses, func(use control.Access) bool { return !s.serves(use.Resource) })
}

func (s *simulation) hasPrerequisites() bool {
	met := true
	for _, p := range prerequisites {
		met = p.met(s) && met
	}
	return met
}

// waitFor records why the Pod cannot start, and the objects that must change before it can.
func (s *simulation) waitFor(why control.Event, objects ...control.Ref) {
	s.recordState(why)
	s.missing = append(s.missing, objects...)
}
