package standalone

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// The cluster is inspected before the controllers start, and again while they run, since it can be upgraded or get
// a storage driver at any time. What a later inspection finds has these effects:
//
//	a server that is too new   the process ends
//	other kinds or version     the controllers start again
//	an unmet need              a standby ends, and the leader offers its Lease to whoever can do more
//
// A leader whose offer nobody takes goes on, and is not ready. To end would stop all controllers because one is missing.

const (
	inspectionPeriod = 10 * time.Second
	// On a large cluster an inspection is costly, so the pause is at least so many times as long as the last one took.
	restFactor      = 20
	longestPeriod   = 5 * time.Minute
	inspectionRetry = time.Second
)

var errRestart = errors.New("the controllers are to start again")

// A supervisor runs the controllers for as long as the cluster allows it. One goroutine at a time inspects and
// uses pause. The probes read only latest.
type supervisor struct {
	*inspector
	run func(context.Context, *inspection) error

	latest atomic.Pointer[inspection] // nil until the cluster has answered
	pause  time.Duration              // before the next inspection
}

func (s *supervisor) supervise(ctx context.Context) error {
	first, ok := s.nextInspection(ctx)
	if !ok {
		return nil
	}
	if refusal := errors.Join(first.tooNew, first.unmet); refusal != nil {
		if s.DryRun == nil {
			return refusal
		}
		s.Log.Warn("Without --dry-run this would be refused", "because", refusal.Error())
	}
	for {
		found := s.latest.Load()
		for resource := range found.unserved {
			s.Log.Info("A kind is not served, and counts as empty", "resource", resource.GroupResource().String(),
				"version", resource.Version)
		}
		group, running := errgroup.WithContext(ctx)
		group.Go(func() error { return s.run(running, found) })
		group.Go(func() error { return s.follow(running) })
		if err := group.Wait(); !errors.Is(err, errRestart) {
			return err
		}
		// In this time a standby takes the Lease, and the writes in flight land.
		timing := leaderelection.DefaultTiming()
		if candidate := cmp.Or(s.Elections.Manager, s.Elections.Scheduler); candidate != nil {
			timing = cmp.Or(candidate.Timing, timing)
		}
		if !sleep(ctx, timing.LeaseDuration) {
			return nil
		}
	}
}

// follow returns once the controllers must stop.
func (s *supervisor) follow(ctx context.Context) error {
	for {
		last := s.latest.Load()
		next, ok := s.nextInspection(ctx)
		if !ok {
			return nil
		}
		if s.DryRun == nil {
			switch elected := s.Elections != (builtin.Elections{}); {
			case next.tooNew != nil:
				return next.tooNew
			case next.standingBy:
				return next.unmet
			case next.unmet != nil && last.unmet == nil && elected:
				s.Log.Error("Offering the Lease to a standby, and going on if none takes it", "because", next.unmet.Error())
				return errRestart
			case next.unmet != nil:
				s.Log.Error("A controller is missing, and the next start will be refused", "because", next.unmet.Error())
			}
		}
		if !next.unserved.Equal(last.unserved) {
			s.Log.Info("The cluster serves other kinds now, so the controllers start again")
			return errRestart
		}
		if next.features.String() != last.features.String() {
			s.Log.Info("The cluster has another version now, so the controllers start again", "version", next.features.Version())
			return errRestart
		}
	}
}

// nextInspection tries until the cluster answers, or returns false once the context has ended.
func (s *supervisor) nextInspection(ctx context.Context) (*inspection, bool) {
	for logged := ""; sleep(ctx, s.pause); {
		began := time.Now()
		found, err := s.inspect(ctx)
		rest := min(restFactor*time.Since(began), longestPeriod)
		if err == nil {
			s.pause = max(inspectionPeriod, rest)
			s.latest.Store(&found)
			return &found, true
		}
		s.pause = max(s.pause, inspectionRetry)
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			s.Log.Warn("Cannot inspect the cluster, and will try again", "err", err)
		}
	}
	return nil, false
}

// unmet is the check of readiness.
func (s *supervisor) unmet() error {
	if found := s.latest.Load(); found != nil && s.DryRun == nil {
		return found.unmet
	}
	return nil
}

// sleep reports whether the context is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
