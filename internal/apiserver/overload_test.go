package apiserver_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/setpoint/setpoint/internal/apiserver"
)

// Each kind of user stalls each class of request in each way. Others must not wait at all, and the server must be rid
// of the requests, and then of their connections, while the client is still there.
func TestNoUserHoldsUpAnother(t *testing.T) {
	const large = `{"metadata":{"name":"large","annotations":{"text":"%s"}}}`
	change := `{"metadata":{"labels":{"changed":"by-a-patch-that-takes-long-to-send"}}}`
	classes := map[string]call{
		"list":             {http.MethodGet, inDefault + "/configmaps", ""},
		"get":              {http.MethodGet, inDefault + "/configmaps/large", ""},
		"watch":            {http.MethodGet, inDefault + "/configmaps?watch=true&timeoutSeconds=60", ""},
		"write":            {http.MethodPatch, inDefault + "/configmaps/large?dryRun=All", change},
		"bulky write":      {http.MethodPatch, inDefault + "/configmaps/large?dryRun=All", change + strings.Repeat(" ", 257<<10)},
		"heartbeat":        {http.MethodPatch, leases + "/large?dryRun=All", change},
		"deletecollection": {http.MethodDelete, inDefault + "/configmaps", `{"dryRun":["All"],"propagationPolicy":"Background"}`},
		"review": {http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
			`{"spec":{"nonResourceAttributes":{"verb":"get","path":"/"}}}`},
		"health check": {http.MethodPost, "/healthz", change},
		"backup":       {http.MethodGet, apiserver.BackupPath, ""},
	}
	users := []struct {
		kind, name, group string
		impersonates      bool
		// hasRights is false if most answers are refusals, which are too small to stall on.
		hasRights bool
	}{
		{"a user", "mallory", "staff", false, true},
		{"a user under many names", "mallory", "staff", true, true},
		{"a service account with no role", "system:serviceaccount:default:mallory", "system:serviceaccounts", false, false},
		{"an anonymous caller", "", "", false, false},
		{"an administrator", "root", user.SystemPrivilegedGroup, false, true},
	}
	for protocol, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(protocol, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := listen(t)
				l.grantAllToStaff()
				l.create(inDefault+"/configmaps", fmt.Sprintf(large, strings.Repeat("x", largeText)))
				l.create(leases, fmt.Sprintf(large, strings.Repeat("x", largeText)))
				l.SetSeats(fewSeats)
				for _, u := range users {
					credentials := l.credentials(u.name, u.group)
					for class, c := range classes {
						admin := u.group == user.SystemPrivilegedGroup
						largeAnswer := u.hasRights && c.method != http.MethodPost && (class != "backup" || admin)
						for _, how := range stalls {
							if uploads := how.sendEach >= 0; uploads && c.body == "" || !uploads && !largeAnswer {
								continue
							}
							name := fmt.Sprintf("%s, who %s of a %s", u.kind, how.name, class)
							ctx, leave := context.WithCancel(t.Context())
							for i := range flood {
								as := ""
								if u.impersonates {
									as = []string{"alice", "bob", "carol"}[i]
								}
								go l.stall(ctx, http2, credentials, as, c, how)
							}
							advance(time.Second)
							if u.hasRights && class != "health check" && (class != "backup" || admin) && l.Running() == 0 {
								t.Errorf("%s: nothing has stalled", name)
							}
							if u.impersonates && class != "watch" && l.Running() > fewSeats/2 {
								t.Errorf("%s: holds %d seats", name, l.Running())
							}
							l.wantServedAtOnce(name, c, "admin", user.SystemPrivilegedGroup)
							if class != "backup" {
								l.wantServedAtOnce(name, c, "alice", "staff")
							}
							l.wantReleased(name, class == "watch" || class == "backup")
							leave()
						}
					}
				}
			})
		})
	}
}

func (l *listening) grantAllToStaff() {
	l.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", `{"metadata":{"name":"staff"},
		"roleRef":{"kind":"ClusterRole","name":"cluster-admin"},"subjects":[{"kind":"Group","name":"staff"}]}`)
}

func (l *listening) credentials(name, group string) []tls.Certificate {
	if name == "" {
		return nil
	}
	pair, err := l.authority.Client(name, group)
	must(l.t, err)
	certificate, err := pair.TLS()
	must(l.t, err)
	return []tls.Certificate{certificate}
}

func (l *listening) wantServedAtOnce(beside string, c call, name, group string) {
	l.t.Helper()
	began := time.Now()
	if code := l.send(c, name, group); code >= http.StatusMultipleChoices || time.Since(began) > 0 {
		l.t.Errorf("beside %s: %s got %d after %v", beside, name, code, time.Since(began))
	}
}

func (l *listening) wantReleased(name string, stream bool) {
	l.t.Helper()
	advance(time.Minute + 10*time.Second) // an abandoned write keeps its seat for a moment
	if stream {                           // whose reader may be slow, as long as it reads
		advance(2 * time.Minute)
	}
	if n := l.Running(); n > 0 {
		l.t.Fatalf("%s: %d requests are still running", name, n)
	}
	advance(2 * time.Minute)
	if n := l.connections.Load(); n > 0 {
		l.t.Fatalf("%s: %d connections are still open", name, n)
	}
}

func TestAStreamOutlivesTheDeadlinesOfARequest(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l := listen(t)
			watch := call{http.MethodGet, inDefault + "/configmaps?watch=true", ""}
			go l.stall(t.Context(), http2, l.credentials("root", user.SystemPrivilegedGroup), "", watch, stall{readEach: -1})
			advance(10 * time.Minute)
			l.create(inDefault+"/configmaps", `{"metadata":{"name":"late"}}`)
			if advance(time.Minute); l.Running() != 1 {
				t.Errorf("with HTTP/2 %t, the watch has ended", http2)
			}
		})
	}
}

func (l *listening) slowDownSecrets() {
	l.create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", `{"metadata":{"name":"slow"},"webhooks":[{
		"name":"slow.example.com","admissionReviewVersions":["v1"],"sideEffects":"None","timeoutSeconds":30,"failurePolicy":"Ignore",
		"clientConfig":{"url":"https://webhook.test"},
		"rules":[{"apiGroups":[""],"apiVersions":["v1"],"operations":["*"],"resources":["secrets"]}]}]}`)
}

func TestHangingUpEndsAWriteAndGainsNoSeat(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l := listen(t)
			l.grantAllToStaff()
			l.slowDownSecrets()
			ctx, hangUp := context.WithCancel(t.Context())
			write := call{http.MethodPost, inDefault + "/secrets", `{"metadata":{"name":"a"}}`}
			go l.stall(ctx, http2, l.credentials("mallory", "staff"), "", write, stall{sendEach: -1, readEach: -1})
			advance(time.Second)
			hangUp()
			advance(time.Second / 2)
			atOnce := l.Running()
			advance(time.Second)
			if later := l.Running(); atOnce != 1 || later != 0 {
				t.Errorf("with HTTP/2 %t, it held %d seats at first, and then %d", http2, atOnce, later)
			}
			advance(time.Minute)
			if code := l.send(call{http.MethodGet, inDefault + "/secrets/a", ""}, "mallory", "staff"); code != http.StatusNotFound {
				t.Errorf("with HTTP/2 %t, getting the Secret gave %d", http2, code)
			}
		})
	}
}

func TestASlowWebhookHoldsUpOnlyThoseWhoNeedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const share, queue, writes = 200, 500, 720
		l := listen(t)
		l.grantAllToStaff()
		l.slowDownSecrets()
		slow := call{http.MethodPost, inDefault + "/secrets?dryRun=All", `{"metadata":{"name":"a"}}`}
		quick := call{http.MethodPost, inDefault + "/configmaps?dryRun=All", slow.body}
		var refused atomic.Int32
		var clients sync.WaitGroup
		defer clients.Wait()
		send := func(name, group string, n int) {
			for range n {
				clients.Go(func() {
					if l.send(slow, name, group) == http.StatusTooManyRequests {
						refused.Add(1)
					}
				})
			}
		}
		send("mallory", "staff", writes)
		send("root", user.SystemPrivilegedGroup, share+1)
		if advance(time.Second); refused.Load() != writes-share-queue {
			t.Errorf("%d writes were refused at once, want %d", refused.Load(), writes-share-queue)
		}
		l.wantServedAtOnce("a slow webhook", quick, "alice", "staff")
		l.wantServedAtOnce("a slow webhook", quick, "admin", user.SystemPrivilegedGroup)
		l.wantServedAtOnce("her own writes", call{http.MethodPost, leases, slow.body}, "mallory", "staff")

		began := time.Now()
		if code := l.send(quick, "root", user.SystemPrivilegedGroup); code != http.StatusCreated || time.Since(began) > 5*time.Second {
			t.Errorf("behind their own writes, an administrator got %d after %v", code, time.Since(began))
		}
		if synctest.Wait(); refused.Load() != writes-share {
			t.Errorf("%d writes were refused in the end, want %d", refused.Load(), writes-share)
		}
	})
}

func TestAUserHasALimitOnWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := listen(t)
		l.grantAllToStaff()
		// Its selector makes this count as 500 watches.
		watch := call{
			http.MethodGet, inDefault + "/configmaps?watch=true&fieldSelector=metadata.namespace%3D" + strings.Repeat("x", 499*512), "",
		}
		for range 10 {
			transport := l.InProcess(&user.DefaultInfo{Name: "mallory", Groups: []string{"staff"}}).Transport
			response, err := transport.RoundTrip(watch.request(t.Context(), nil))
			must(t, err)
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				t.Fatalf("got %d", response.StatusCode)
			}
		}
		plain := call{http.MethodGet, inDefault + "/configmaps?watch=true", ""}
		if code := l.send(plain, "mallory", "staff"); code != http.StatusTooManyRequests {
			t.Errorf("one more got %d", code)
		}
		l.wantServedAtOnce("many watches", plain, "alice", "staff")
	})
}

func TestUnusedConnectionsAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, opened = 2000, 3000
		l := listen(t)
		watch := call{http.MethodGet, inDefault + "/configmaps?watch=true", ""}
		go l.stall(t.Context(), true, l.credentials("root", user.SystemPrivilegedGroup), "", watch, stall{readEach: -1})
		advance(time.Second)
		for range opened {
			_, err := l.pipes.Dial()
			must(t, err)
			<-time.After(5 * time.Millisecond)
		}
		if n := l.connections.Load(); n < limit || n > limit+101 {
			t.Errorf("%d of %d silent connections are open", n, opened)
		}

		slow, err := l.pipes.Dial()
		must(t, err)
		secured := tls.Client(slow, &tls.Config{InsecureSkipVerify: true})
		began := time.Now()
		_, err = io.WriteString(secured, "GET / HTTP/1.1\r\n")
		for ; err == nil && time.Since(began) < time.Minute; advance(time.Second) {
			_, err = io.WriteString(secured, "More: headers\r\n")
		}
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("after %v of headers: %v", time.Since(began), err)
		}
		if n := l.connections.Load(); n != 1 || l.Running() != 1 {
			t.Errorf("%d connections and %d requests are left, want those of the watch", n, l.Running())
		}
	})
}
