package builtin

import (
	"slices"

	"github.com/setpoint/setpoint/internal/api/features"
)

// For returns the same controllers, made for a cluster with other features.
func (s Selection) For(set features.Set) Selection {
	s.config.Features, s.Controllers = set, slices.Clone(s.Controllers)
	for _, remade := range All(s.config) {
		if i := slices.IndexFunc(s.Controllers, func(c Controller) bool { return c.Name == remade.Name }); i >= 0 {
			s.Controllers[i] = remade
		}
	}
	return s
}
