package garbagecollector_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

func TestAnOwnerThatTheCacheHasNotSeenIsNotGone(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		f.Lag("leases")
		f.account("child", ownedBy(f.lease("top")))
		f.Advance(10 * time.Minute)
		f.want("top", "child of top")
	})
}

func TestADependentThatWasAdoptedMeanwhileStays(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		top, other := f.account("top"), f.account("other")
		f.lease("child", ownedBy(top))
		f.Settle()
		release := f.Lag("leases")
		f.editLease("child", ownedBy(other))
		f.remove(top, background)
		release()
		f.want("other", "child of other")
	})
}

func TestAnOwnerWaitsForDependentsThatTheCacheHasNotSeen(t *testing.T) {
	for policy, left := range map[metav1.DeletionPropagation][]string{orphan: {"child"}, foreground: nil} {
		t.Run(string(policy), func(t *testing.T) {
			withClientGoFeed(t, func(f fixture) {
				release := f.Lag("serviceaccounts")
				top := f.lease("top")
				f.account("child", blocking(top))
				f.remove(top, policy)
				f.Advance(10 * time.Minute)
				f.want("top (deleting)", "child of top")
				release()
				f.want(left...)
			})
		})
	}
}

func TestAForegroundDeletionThatBecameAnOrphaningSparesDependents(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		top := f.lease("top")
		releaseChild := f.Lag("serviceaccounts")
		f.account("child", blocking(top))
		f.remove(top, foreground)
		releaseOwner := f.Lag("leases")
		f.remove(top, orphan)
		releaseChild()
		f.want("top (deleting)", "child of top")
		releaseOwner()
		f.want("child")
	})
}

func TestOrphaningWaitsForAKindThatIsStillLoading(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		top := f.lease("top")
		f.account("child", ownedBy(top))
		f.StopControllers()
		f.remove(top, orphan)
		loaded := make(chan struct{})
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Resource == "serviceaccounts" && r.Namespace == "" {
				select {
				case <-loaded:
				case <-f.t.Context().Done():
				}
			}
			return r.Send()
		})
		f.StartControllers()
		f.want("top (deleting)", "child of top")
		close(loaded)
		f.want("child")
	})
}

func TestAnUnlistableKindHoldsUpNoOther(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		quick, patient, broken := f.lease("quick"), f.lease("patient"), f.account("broken")
		f.lease("a", blocking(quick))
		f.lease("b", blocking(patient))
		f.lease("c", blocking(broken))
		repair := f.restartWithout("serviceaccounts")
		f.remove(quick, background)
		f.remove(patient, foreground)
		f.remove(broken, background)
		f.want("c of broken")
		repair()
		f.Advance(time.Minute)
		f.want()
	})
}

func TestOrphaningNamesTheUnlistableKindThatItWaitsFor(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		top := f.lease("top")
		f.lease("seen", ownedBy(top))
		f.account("unseen", ownedBy(top))
		repair := f.restartWithout("serviceaccounts")
		f.remove(top, orphan)
		f.want("top (deleting)", "seen", "unseen of top")
		f.wantEvent("top", "FailedOrphan")
		repair()
		f.Advance(time.Minute)
		f.want("seen", "unseen")
	})
}

func TestOrphaningWaitsForAGroupThatHasNeverAnswered(t *testing.T) {
	withClientGoFeed(t, func(f fixture) {
		register := func(group string) control.Object {
			return f.Create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.` + group + `},
				spec: {group: ` + group + `, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
				service: {namespace: default, name: absent}}}`)
		}
		register("custom.metrics.k8s.io")
		down := register("example.com")
		top := f.lease("top")
		f.lease("seen", ownedBy(top))
		f.Advance(time.Minute)
		f.remove(top, orphan)
		f.Advance(time.Minute)
		f.want("top (deleting)", "seen")
		f.wantEvent("top", "FailedOrphan")
		f.Delete(down)
		f.Advance(time.Minute)
		f.want("seen")
	})
}

func TestAPathThatIsNotServedProvesNoOwnerGone(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		f.account("child", ownedBy(top))
		repair := f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("get", "leases") {
				return &http.Response{
					StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader("404 page not found")),
				}, nil
			}
			return r.Send()
		})
		f.remove(top, background)
		f.want("child of top")
		repair()
		f.Advance(time.Second)
		f.want()
	})
}
