package flowcontrol

import (
	"cmp"
	"context"
	"fmt"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/util/shufflesharding"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	defaultShares = 30
	maxQueues     = 10_000_000
)

type priorityLevel = *flowcontrolv1.PriorityLevelConfiguration

var priorityLevels = &registry.Kind[priorityLevel]{
	Resource:      "prioritylevelconfigurations",
	ClusterScoped: true,
	Default:       defaultPriorityLevel,
	Generation:    func(level, old priorityLevel) bool { return !equality.Semantic.DeepEqual(level.Spec, old.Spec) },
	Validate:      check.Rules(validatePriorityLevel),
	Status: &registry.Status[priorityLevel]{
		Prepare: keepMetadata[priorityLevel],
		Ignores: []string{"metadata"},
		Validate: check.UpdateRules(func(at check.Field, level, _ priorityLevel) {
			seen := check.Unique[flowcontrolv1.PriorityLevelConfigurationConditionType]{}
			for at, condition := range check.Each(at.Child("status", "conditions"), level.Status.Conditions) {
				seen.Add(at.Child("type"), condition.Type)
				at.Child("type").Require(condition.Type != "")
			}
		}),
	},
	Columns: []registry.Column[priorityLevel]{
		registry.Text("Type", "Whether its requests are limited.", func(level priorityLevel) string {
			return string(level.Spec.Type)
		}),
		registry.OptionalNumber("NominalConcurrencyShares", "Its part of the seats.", none, func(level priorityLevel) *int32 {
			if level.Spec.Limited == nil {
				return nil
			}
			return level.Spec.Limited.NominalConcurrencyShares
		}),
		queuingColumn("Queues", "How many queues it has.", func(q queuing) int32 { return q.Queues }),
		queuingColumn("HandSize", "How many of them one flow uses.", func(q queuing) int32 { return q.HandSize }),
		queuingColumn("QueueLengthLimit", "How many requests wait in one.", func(q queuing) int32 { return q.QueueLengthLimit }),
		registry.Age[priorityLevel](),
	},
	Start: func(ctx context.Context, s *registry.Storage[priorityLevel]) error {
		return s.Ensure(ctx, builtInLevels()...)
	},
	Manager: specManager,
	Essential: []types.NamespacedName{
		{Name: flowcontrolv1.PriorityLevelConfigurationNameExempt},
		{Name: flowcontrolv1.PriorityLevelConfigurationNameCatchAll},
	},
}

type queuing = *flowcontrolv1.QueuingConfiguration

func queuingColumn(name, description string, cell func(queuing) int32) registry.Column[priorityLevel] {
	return registry.OptionalNumber(name, description, none, func(level priorityLevel) *int32 {
		if level.Spec.Limited == nil || level.Spec.Limited.LimitResponse.Queuing == nil {
			return nil
		}
		return new(cell(level.Spec.Limited.LimitResponse.Queuing))
	})
}

func defaultPriorityLevel(level priorityLevel) {
	if exempt := level.Spec.Exempt; exempt != nil {
		exempt.NominalConcurrencyShares = cmp.Or(exempt.NominalConcurrencyShares, new(int32(0)))
		exempt.LendablePercent = cmp.Or(exempt.LendablePercent, new(int32(0)))
	}
	limited := level.Spec.Limited
	if limited == nil {
		return
	}
	limited.NominalConcurrencyShares = cmp.Or(limited.NominalConcurrencyShares, new(int32(defaultShares)))
	limited.LendablePercent = cmp.Or(limited.LendablePercent, new(int32(0)))
	if q := limited.LimitResponse.Queuing; q != nil {
		q.Queues, q.HandSize, q.QueueLengthLimit = cmp.Or(q.Queues, 64), cmp.Or(q.HandSize, 8), cmp.Or(q.QueueLengthLimit, 50)
	}
}

func validatePriorityLevel(at check.Field, level priorityLevel) {
	at, spec := at.Child("spec"), &level.Spec
	isExempt := spec.Type == flowcontrolv1.PriorityLevelEnablementExempt
	namedExempt := level.Name == flowcontrolv1.PriorityLevelConfigurationNameExempt
	at.Child("type").Must(isExempt == namedExempt, spec.Type, "must be 'Exempt' if and only if the name is 'exempt'")
	switch {
	case !check.OneOf(at.Child("type"), spec.Type,
		flowcontrolv1.PriorityLevelEnablementExempt, flowcontrolv1.PriorityLevelEnablementLimited):
	case isExempt:
		at.Child("limited").ForbidIf(spec.Limited != nil, "must be nil if the type is not Limited")
		check.IfSet(at.Child("exempt"), spec.Exempt, func(at check.Field, exempt *flowcontrolv1.ExemptPriorityLevelConfiguration) {
			validateShares(at, exempt.NominalConcurrencyShares, exempt.LendablePercent)
		})
	default:
		at.Child("exempt").ForbidIf(spec.Exempt != nil, "must be nil if the type is Limited")
		at.Child("limited").Require(spec.Limited != nil)
		check.IfSet(at.Child("limited"), spec.Limited, validateLimited)
	}
	if namedExempt { // whose shares are the administrator's to choose
		at.Must(isExempt && spec.Limited == nil, *spec, fixedSpec(level.Name))
	} else if catchAll := bootstrap.MandatoryPriorityLevelConfigurationCatchAll; level.Name == catchAll.Name {
		at.Must(equality.Semantic.DeepEqual(*spec, catchAll.Spec), *spec, fixedSpec(level.Name))
	}
}

func validateShares(at check.Field, shares, lendablePercent *int32) {
	check.MinIfSet(at.Child("nominalConcurrencyShares"), shares, 0)
	check.RangeIfSet(at.Child("lendablePercent"), lendablePercent, 0, 100)
}

func validateLimited(at check.Field, limited *flowcontrolv1.LimitedPriorityLevelConfiguration) {
	validateShares(at, limited.NominalConcurrencyShares, limited.LendablePercent)
	check.MinIfSet(at.Child("borrowingLimitPercent"), limited.BorrowingLimitPercent, 0)
	at, response := at.Child("limitResponse"), limited.LimitResponse
	switch {
	case !check.OneOf(at.Child("type"), response.Type,
		flowcontrolv1.LimitResponseTypeQueue, flowcontrolv1.LimitResponseTypeReject):
	case response.Type == flowcontrolv1.LimitResponseTypeReject:
		at.Child("queuing").ForbidIf(response.Queuing != nil, "must be nil if the type is not Queue")
	case at.Child("queuing").Require(response.Queuing != nil):
		validateQueuing(at.Child("queuing"), response.Queuing)
	}
}

func validateQueuing(at check.Field, q queuing) {
	check.Min(at.Child("queueLengthLimit"), q.QueueLengthLimit, 1)
	check.Range(at.Child("queues"), q.Queues, 1, maxQueues)
	hand := at.Child("handSize")
	if check.Min(hand, q.HandSize, 1) && hand.Must(q.HandSize <= q.Queues, q.HandSize, "must not be greater than queues") {
		bits := shufflesharding.RequiredEntropyBits(int(q.Queues), int(q.HandSize))
		hand.Must(bits <= shufflesharding.MaxHashBits, q.HandSize,
			fmt.Sprintf("a hand of this size takes %d bits of entropy, and the limit is %d", bits, shufflesharding.MaxHashBits))
	}
}
