// Package clients pins the client libraries whose own test suites run against Setpoint.
//
// It is a module of its own, so that the suites' dependencies stay out of Setpoint's. A module that
// both use has the same version in both, which lets them share compiled packages.
package clients

import (
	// The suites and what they import, so that go.mod lists it all.
	_ "github.com/onsi/ginkgo/v2"
	_ "github.com/onsi/gomega"
	_ "go.uber.org/goleak"
	_ "sigs.k8s.io/controller-runtime/pkg/builder"
	_ "sigs.k8s.io/controller-runtime/pkg/cache"
	_ "sigs.k8s.io/controller-runtime/pkg/client"
	_ "sigs.k8s.io/controller-runtime/pkg/envtest"
	_ "sigs.k8s.io/controller-runtime/pkg/log/zap"
	_ "sigs.k8s.io/controller-runtime/pkg/manager"
)
