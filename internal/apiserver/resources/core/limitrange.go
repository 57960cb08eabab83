package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var limitRanges = &registry.Kind[*corev1.LimitRange]{
	Resource:       "limitranges",
	ShortNames:     []string{"limits"},
	CreateOnUpdate: true,
	Default: func(r *corev1.LimitRange) {
		for i := range r.Spec.Limits {
			defaultLimit(&r.Spec.Limits[i])
		}
	},
	Validate: check.Rules(func(at check.Field, r *corev1.LimitRange) {
		seen := check.Unique[corev1.LimitType]{}
		for at, limit := range check.Each(at.Child("spec", "limits"), r.Spec.Limits) {
			seen.Add(at.Child("type"), limit.Type)
			validateLimit(at, limit)
			validateLimitOrder(at, limit)
		}
	}),
	Columns: []registry.Column[*corev1.LimitRange]{
		registry.Text("Created At", "When the object was created.", func(r *corev1.LimitRange) string {
			return r.CreationTimestamp.UTC().Format(time.RFC3339)
		}).Typed("date"),
	},
}

func defaultLimit(limit *corev1.LimitRangeItem) {
	if limit.Type == corev1.LimitTypeContainer {
		limit.Default = withFallback(limit.Default, limit.Max)
		limit.DefaultRequest = withFallback(withFallback(limit.DefaultRequest, limit.Default), limit.Min)
	}
	poddefaults.RoundUp(limit.Max, limit.Min, limit.Default, limit.DefaultRequest, limit.MaxLimitRequestRatio)
}

func withFallback(list, fallback corev1.ResourceList) corev1.ResourceList {
	if len(fallback) == 0 {
		return list
	}
	merged := fallback.DeepCopy()
	maps.Copy(merged, list)
	return merged
}

func validateLimit(at check.Field, limit corev1.LimitRangeItem) {
	validName := podspec.ValidateContainerResourceName
	lists := map[string]corev1.ResourceList{
		"max": limit.Max, "min": limit.Min, "default": limit.Default,
		"defaultRequest": limit.DefaultRequest, "maxLimitRequestRatio": limit.MaxLimitRequestRatio,
	}
	switch limit.Type {
	case corev1.LimitTypeContainer:
	case corev1.LimitTypePod:
		for _, list := range []string{"default", "defaultRequest"} {
			at.Child(list).ForbidIf(len(lists[list]) > 0, "may not be specified when `type` is 'Pod'")
			delete(lists, list)
		}
	case corev1.LimitTypePersistentVolumeClaim:
		validName = validateResourceName
		if _, bounded := withFallback(limit.Min, limit.Max)[corev1.ResourceStorage]; !bounded {
			at.Child("limits").Required("needs a minimum or a maximum of storage")
		}
	default:
		validName = validateResourceName
		if at, name := at.Child("type"), string(limit.Type); at.Is(name, check.QualifiedName) {
			at.Must(strings.Contains(name, "/"), name, "must be a standard limit type or fully qualified")
		}
	}
	for _, list := range slices.Sorted(maps.Keys(lists)) {
		for name := range lists[list] {
			validName(at.Child(list).Key(string(name)), name)
		}
	}
}

// validateResourceName requires a resource that Kubernetes knows, or one with a domain.
func validateResourceName(at check.Field, name corev1.ResourceName) {
	if name != corev1.ResourceStorage {
		validateQuotaResourceName(at, name)
	}
}

// validateLimitOrder requires min ≤ defaultRequest ≤ default ≤ max, and a ratio that those allow.
func validateLimitOrder(at check.Field, limit corev1.LimitRangeItem) {
	if limit.Type == corev1.LimitTypePod {
		limit.Default, limit.DefaultRequest = nil, nil // refused already
	}
	ordered := func(blamed, lowName string, low corev1.ResourceList, highName string, high corev1.ResourceList) {
		for name, amount := range low {
			if ceiling, set := high[name]; set && amount.Cmp(ceiling) > 0 {
				at.Child(blamed).Key(string(name)).Invalid(amount.String(),
					fmt.Sprintf("%s value %s is greater than %s value %s", lowName, &amount, highName, &ceiling))
			}
		}
	}
	ordered("min", "min", limit.Min, "max", limit.Max)
	ordered("defaultRequest", "min", limit.Min, "default request", limit.DefaultRequest)
	ordered("defaultRequest", "default request", limit.DefaultRequest, "max", limit.Max)
	ordered("defaultRequest", "default request", limit.DefaultRequest, "default limit", limit.Default)
	ordered("default", "min", limit.Min, "default", limit.Default)
	ordered("default", "default", limit.Default, "max", limit.Max)
	for name, request := range limit.DefaultRequest {
		exclusive := podspec.IsExtended(name) || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if amount, set := limit.Default[name]; set && exclusive {
			at.Child("defaultRequest").Key(string(name)).Must(request.Cmp(amount) == 0,
				request.String(), "must equal the default limit, since it cannot be overcommitted")
		}
	}
	for name, ratio := range limit.MaxLimitRequestRatio {
		at := at.Child("maxLimitRequestRatio").Key(string(name))
		at.Must(ratio.CmpInt64(1) >= 0, ratio.String(), "must be at least 1")
		low, hasMin := limit.Min[name]
		if high, hasMax := limit.Max[name]; hasMin && hasMax {
			widest := high.AsApproximateFloat64() / low.AsApproximateFloat64()
			const rounding = 1e-9
			if ratio.AsApproximateFloat64() > widest+rounding {
				at.Invalid(ratio.String(), fmt.Sprintf("is greater than max/min = %f", widest))
			}
		}
	}
}
