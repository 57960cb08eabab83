// Package storagemigration declares the kind of storagemigration.k8s.io/v1, and carries out the migrations.
package storagemigration

import (
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// Group is served at /apis/storagemigration.k8s.io/v1.
var Group = registry.Group{
	Version:     migrationv1.SchemeGroupVersion,
	AddToScheme: migrationv1.AddToScheme,
	Kinds:       []registry.Declaration{migrations},
}

type migration = *migrationv1.StorageVersionMigration

const (
	running   = string(migrationv1.MigrationRunning)
	succeeded = string(migrationv1.MigrationSucceeded)
	failed    = string(migrationv1.MigrationFailed)
)

var migrations = &registry.Kind[migration]{
	Resource:           "storageversionmigrations",
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	Validate: check.Rules(func(at check.Field, m migration) {
		at = at.Child("spec", "resource")
		if name := m.Spec.Resource.Resource; at.Child("resource").Require(name != "") {
			for _, fault := range validation.IsDNS1035Label(name) {
				at.Child("resource").Invalid(name, fault)
			}
		}
		if m.Spec.Resource.Group != "" {
			at.Child("group").Is(m.Spec.Resource.Group, check.DNSSubdomain)
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, m, old migration) {
		check.Immutable(at.Child("spec"), m.Spec, old.Spec)
	}),
	Status: &registry.Status[migration]{Validate: check.UpdateRules(validateStatus)},
	Columns: []registry.Column[migration]{
		registry.Text("Resource", "The resource whose objects are written again.",
			func(m migration) string { return m.Spec.Resource.String() }),
		registry.Text("Status", "How far the migration is.", func(m migration) string {
			for _, state := range []string{succeeded, failed, running} {
				if is(m, state) {
					return state
				}
			}
			return "Pending"
		}),
	},
}

func is(m migration, state string) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, state)
}

func validateStatus(at check.Field, m, old migration) {
	at = at.Child("status")
	if old.Status.ResourceVersion != "" {
		check.Immutable(at.Child("resourceVersion"), m.Status.ResourceVersion, old.Status.ResourceVersion)
	}
	at, conditions := at.Child("conditions"), m.Status.Conditions
	at.Add(metavalidation.ValidateConditions(conditions, at.Path)...)
	at.Must(check.Count(is(m, running), is(m, succeeded), is(m, failed)) <= 1, conditions,
		"only one of Running, Succeeded and Failed may be true")
	for _, final := range []string{succeeded, failed} {
		at.Must(is(m, final) || !is(old, final), conditions, final+" may not be taken back")
	}
}
