//go:build !linux

package cri

import (
	"context"
	"errors"
	"runtime"

	"k8s.io/client-go/rest"
)

var errNotLinux = errors.New("a node that runs containers needs Linux, and this is " + runtime.GOOS +
	": use a Linux virtual machine, or simulated nodes")

// An Agent is a placeholder on systems other than Linux, where Prepare never returns one.
type Agent struct{}

// Prepare fails, because the agent needs Linux.
func Prepare(context.Context, Config) (*Agent, error) { return nil, errNotLinux }

// Reset fails, because the agent needs Linux.
func Reset(context.Context, string, bool) (Removed, error) { return Removed{}, errNotLinux }

// Name returns "".
func (*Agent) Name() string { return "" }

// CheckAuthority fails.
func (*Agent) CheckAuthority([]byte) error { return errNotLinux }

// Run fails.
func (*Agent) Run(context.Context, *rest.Config, func()) error { return errNotLinux }

// Join fails.
func (*Agent) Join(context.Context, *rest.Config, func()) error { return errNotLinux }

// Close does nothing.
func (*Agent) Close() error { return nil }
