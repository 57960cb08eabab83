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
)

// A Term is one spell as leader.
type Term struct {
	timing Timing
	// patient ends when the writes in flight are no longer waited for.
	patient context.Context
	giveUp  context.CancelFunc

	mu        sync.Mutex
	deadline  time.Time
	doubtEnds time.Time
}

func newTerm(timing Timing, won time.Time) *Term {
	t := &Term{timing: timing, deadline: won.Add(timing.RenewDeadline)}
	t.patient, t.giveUp = context.WithCancel(context.Background())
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
		if ctx.Err() != nil { // with their answers in, the Lease can go to the next leader at once
			pause(t.patient, t.timing.RetryPeriod/2, nil)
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

// doubt is for how much longer a write that got no clear answer may land. A nil Term has made none.
func (t *Term) doubt() time.Duration {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return max(0, time.Until(t.doubtEnds))
}

var errTermOver = fmt.Errorf("the Lease was not renewed in time: %w", context.Canceled)

// Check fails once the term is over. It goes by the clock, so it holds even before a process that was
// frozen has got round to its timers. A nil Term, which stands for no election, never ends.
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
	response, body, err := g.seeThrough(req)
	if err != nil || isUnclear(response.StatusCode, body) {
		g.term.beginDoubt()
	}
	return response, err
}

// Guarded is Guard for a write that is no request. A nil Term lets all through.
func (t *Term) Guarded(write func() error) error {
	if err := t.Check(); err != nil {
		return err
	}
	err := write()
	var answer apierrors.APIStatus
	if t != nil && errors.As(err, &answer) && isUnclear(int(answer.Status().Code), []byte(err.Error())) {
		t.beginDoubt()
	}
	return err
}

// OutcomeUnknown notes a write that went round Guard and got no clear answer. A nil Term ignores it.
func (t *Term) OutcomeUnknown() {
	if t != nil {
		t.beginDoubt()
	}
}

func (t *Term) beginDoubt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.doubtEnds = time.Now().Add(t.timing.margin())
}

// isUnclear knows one server error that says nothing was stored. It is the one that can go on for hours.
func isUnclear(code int, body []byte) bool {
	return code == http.StatusRequestTimeout || code >= http.StatusInternalServerError && !bytes.Contains(body, []byte("failed calling webhook"))
}

// seeThrough waits for the answer even if the sender is told to stop meanwhile.
func (g guard) seeThrough(req *http.Request) (*http.Response, []byte, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(req.Context()))
	defer cancel()
	defer context.AfterFunc(g.term.patient, cancel)()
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
