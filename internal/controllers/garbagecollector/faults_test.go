package garbagecollector_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testkit/faults"
)

func TestAnOwnerThatTheCacheHasNotSeenIsNotGone(t *testing.T) {
	overWatches(t, func(w world) {
		w.Lag("leases")
		w.account("child", ownedBy(w.lease("top")))
		w.Advance(10 * time.Minute)
		w.want("top", "child of top")
	})
}

func TestADependentThatWasAdoptedMeanwhileStays(t *testing.T) {
	overWatches(t, func(w world) {
		top, other := w.account("top"), w.account("other")
		w.lease("child", ownedBy(top))
		w.Settle()
		release := w.Lag("leases")
		w.editLease("child", ownedBy(other))
		w.remove(top, background)
		release()
		w.want("other", "child of other")
	})
}

func TestAnOwnerWaitsForDependentsThatTheCacheHasNotSeen(t *testing.T) {
	for policy, left := range map[metav1.DeletionPropagation][]string{orphan: {"child"}, foreground: nil} {
		t.Run(string(policy), func(t *testing.T) {
			overWatches(t, func(w world) {
				release := w.Lag("serviceaccounts")
				top := w.lease("top")
				w.account("child", blocking(top))
				w.remove(top, policy)
				w.Advance(10 * time.Minute)
				w.want("top (deleting)", "child of top")
				release()
				w.want(left...)
			})
		})
	}
}

func TestAForegroundDeletionThatBecameAnOrphaningSparesDependents(t *testing.T) {
	overWatches(t, func(w world) {
		top := w.lease("top")
		releaseChild := w.Lag("serviceaccounts")
		w.account("child", blocking(top))
		w.remove(top, foreground)
		releaseOwner := w.Lag("leases")
		w.remove(top, orphan)
		releaseChild()
		w.want("top (deleting)", "child of top")
		releaseOwner()
		w.want("child")
	})
}

func TestOrphaningWaitsForAKindThatIsStillLoading(t *testing.T) {
	overWatches(t, func(w world) {
		top := w.lease("top")
		w.account("child", ownedBy(top))
		w.StopControllers()
		w.remove(top, orphan)
		loaded := make(chan struct{})
		w.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Resource == "serviceaccounts" && r.Namespace == "" {
				select {
				case <-loaded:
				case <-w.t.Context().Done():
				}
			}
			return r.Send()
		})
		w.StartControllers()
		w.want("top (deleting)", "child of top")
		close(loaded)
		w.want("child")
	})
}

func TestAnUnlistableKindHoldsUpNoOther(t *testing.T) {
	overWatches(t, func(w world) {
		quick, patient, broken := w.lease("quick"), w.lease("patient"), w.account("broken")
		w.lease("a", blocking(quick))
		w.lease("b", blocking(patient))
		w.lease("c", blocking(broken))
		repair := w.restartWithout("serviceaccounts")
		w.remove(quick, background)
		w.remove(patient, foreground)
		w.remove(broken, background)
		w.want("c of broken")
		repair()
		w.Advance(time.Minute)
		w.want()
	})
}

func TestOrphaningNamesTheUnlistableKindThatItWaitsFor(t *testing.T) {
	overWatches(t, func(w world) {
		top := w.lease("top")
		w.lease("seen", ownedBy(top))
		w.account("unseen", ownedBy(top))
		repair := w.restartWithout("serviceaccounts")
		w.remove(top, orphan)
		w.want("top (deleting)", "seen", "unseen of top")
		w.wantEvent("top", "FailedOrphan")
		repair()
		w.Advance(time.Minute)
		w.want("seen", "unseen")
	})
}

func TestAPathThatIsNotServedProvesNoOwnerGone(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		w.account("child", ownedBy(top))
		repair := w.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("get", "leases") {
				return &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader("404 page not found"))}, nil
			}
			return r.Send()
		})
		w.remove(top, background)
		w.want("child of top")
		repair()
		w.Advance(time.Second)
		w.want()
	})
}
