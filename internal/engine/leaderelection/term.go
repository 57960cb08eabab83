package leaderelection

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/api/writeoutcome"
)

// A Term is one unbroken period as leader. It is safe for concurrent use.
//
// No write starts after the deadline, and the deadline is never later than RenewDeadline after the start of the last
// renewal that succeeded. mu guards the two times, and no other lock is taken while it is held.
type Term struct {
	timing Timing
	// inFlight ends when the writes in flight are no longer waited for.
	inFlight context.Context
	giveUp   context.CancelFunc

	mu           sync.Mutex
	deadline     time.Time
	unknownUntil time.Time
}

func newTerm(timing Timing, won time.Time) *Term {
	t := &Term{timing: timing, deadline: won.Add(timing.RenewDeadline)}
	t.inFlight, t.giveUp = context.WithCancel(context.Background())
	return t
}

// serve runs lead, and renews the Lease for it.
func (t *Term) serve(ctx context.Context, l *lock, lead func(context.Context, *Term) error) error {
	leading, end := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer t.giveUp()
		t.renew(leading, l)
		end()
		if ctx.Err() != nil { // once the writes in flight are answered, the Lease can go to the next leader at once
			pause(t.inFlight, t.timing.RetryPeriod/2, nil)
		}
	})
	defer renewing.Wait()
	defer t.giveUp()
	defer end()
	return lead(leading, t)
}

// renew returns once the term is over.
func (t *Term) renew(ctx context.Context, l *lock) {
	for pause(ctx, min(t.timing.RetryPeriod, t.left()), nil) && t.left() > 0 {
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, t.left())
		err := l.claim(limited)
		cancel()
		switch {
		case err == nil && t.left() > 0:
			t.endAt(began.Add(t.timing.RenewDeadline))
		case errors.As(err, &heldError{}):
			t.endAt(began)
		case err != nil && ctx.Err() == nil:
			l.log.Warn("Cannot renew the Lease", "left", max(0, t.left()).Round(time.Millisecond), "err", err)
		}
	}
}

func (t *Term) endAt(deadline time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deadline = deadline
}

func (t *Term) left() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.deadline)
}

// unknownFor returns for how much longer a write with an unknown outcome may land. A nil Term has made none.
func (t *Term) unknownFor() time.Duration {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(0, time.Until(t.unknownUntil))
}

var errTermOver = fmt.Errorf("the Lease was not renewed in time: %w", context.Canceled)

// Check fails once the term is over. It goes by the clock, so it holds even before a process that was
// frozen has run its timers. A nil Term, which stands for no election, never ends.
func (t *Term) Check() error {
	if t != nil && t.left() <= 0 {
		return errTermOver
	}
	return nil
}

// Margin is for how long a write that got no answer is expected to land.
func (t *Term) Margin() time.Duration {
	if t == nil {
		return DefaultTiming().margin()
	}
	return t.timing.margin()
}

// Guard lets writes through only during the term, and notes those whose outcome is unknown.
func (t *Term) Guard(next http.RoundTripper) http.RoundTripper { return guard{t, next} }

type guard struct {
	term *Term
	next http.RoundTripper
}

func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return g.next.RoundTrip(req)
	}
	if err := cmp.Or(req.Context().Err(), g.term.Check()); err != nil {
		return nil, err
	}
	response, body, err := g.awaitResponse(req)
	if err != nil || writeoutcome.IsUnknownResponse(response.StatusCode, body) {
		g.term.noteUnknownOutcome()
	}
	return response, err
}

// Guarded is Guard for a write by the fast path. A nil Term lets all through.
func (t *Term) Guarded(write func() error) error {
	if err := t.Check(); err != nil {
		return err
	}
	err := write()
	var answer apierrors.APIStatus
	if t != nil && errors.As(err, &answer) && writeoutcome.IsUnknown(err) {
		t.noteUnknownOutcome()
	}
	return err
}

// OutcomeUnknown notes a write that bypassed Guard and got no clear answer. A nil Term ignores it.
func (t *Term) OutcomeUnknown() {
	if t != nil {
		t.noteUnknownOutcome()
	}
}

func (t *Term) noteUnknownOutcome() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unknownUntil = time.Now().Add(t.timing.margin())
}

// awaitResponse waits for the answer even if the sender is told to stop meanwhile.
func (g guard) awaitResponse(req *http.Request) (*http.Response, []byte, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(req.Context()))
	defer cancel()
	defer context.AfterFunc(g.term.inFlight, cancel)()
	if deadline, limited := req.Context().Deadline(); limited {
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	response, err := g.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, body, nil
}
