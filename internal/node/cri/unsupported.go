//go:build !linux

package cri

import (
	"context"
	"errors"
	"runtime"

	"k8s.io/client-go/rest"
)

var errNotLinux = errors.New("a node that runs containers needs Linux, and this is " + runtime.GOOS + ": use a Linux virtual machine, or simulated nodes")

// An Agent cannot be had on this system.
type Agent struct{}

// Prepare says why.
func Prepare(context.Context, Config) (*Agent, error) { return nil, errNotLinux }

// Reset says why there is nothing to reset.
func Reset(context.Context, string, bool) (Removed, error) { return Removed{}, errNotLinux }

// Name is empty.
func (*Agent) Name() string { return "" }

// CheckAuthority fails.
func (*Agent) CheckAuthority([]byte) error { return errNotLinux }

// Run fails.
func (*Agent) Run(context.Context, *rest.Config, func()) error { return errNotLinux }

// Join fails.
func (*Agent) Join(context.Context, *rest.Config, func()) error { return errNotLinux }

// Close does nothing.
func (*Agent) Close() error { return nil }
