package ui

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// through passes each request to intercept first, and fails it with the error that this returns.
func through(config *rest.Config, intercept func(*http.Request) error) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport(func(req *http.Request) (*http.Response, error) {
			if err := intercept(req); err != nil {
				return nil, err
			}
			return next.RoundTrip(req)
		})
	})
	return config
}

func TestAnOutageLastsUntilEachKindIsListedAgain(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		var isFrozen, failsPods atomic.Bool
		v := visit(t, through(c.Config(), func(req *http.Request) error {
			if isFrozen.Load() {
				<-req.Context().Done()
				return req.Context().Err()
			} else if failsPods.Load() && req.URL.Path == "/api/v1/pods" {
				return errors.New("no route")
			}
			return nil
		}))
		after := func(d time.Duration) update {
			c.Advance(d)
			return ask[update](v, "/rows?after=0").Value
		}
		if u := after(time.Minute); u.Outage != nil {
			t.Errorf("a quiet cluster has %+v", u.Outage)
		}
		isFrozen.Store(true)
		if u := after(5 * time.Second); u.Outage == nil || *u.Outage != (outage{noAnswer, 5000}) || len(u.Rows) != 1 {
			t.Errorf("a frozen one has %+v and %d rows", u.Outage, len(u.Rows))
		}
		if got := ask[survey](v, "/unsettled?").Problem; got != noAnswer {
			t.Errorf("its survey ends with %q", got)
		}
		c.Create(web)
		failsPods.Store(true)
		isFrozen.Store(false)
		if u := after(time.Minute); u.Outage == nil || u.Outage.Milliseconds < 65_000 ||
			u.Outage.Reason != "cannot watch pods: the cluster does not answer (no route)" {
			t.Errorf("while one kind is missing: %+v", u.Outage)
		}
		failsPods.Store(false)
		if u := after(time.Second); u.Outage != nil || len(u.Rows) != 4 {
			t.Errorf("at last: %+v", u)
		}
	})
}
