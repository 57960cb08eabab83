//go:build unix

package e2e

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A writeLog records the writes that the cluster has acknowledged. Writers use it concurrently, and mu guards the
// fields below it.
type writeLog struct {
	t       *testing.T
	padding string

	mu        sync.Mutex
	accounts  map[string]ackedState
	revisions map[uint64]string // the object that each revision was given to
	floor     uint64            // the last revision acknowledged before the latest restart
	latest    uint64
}

func newWriteLog(t *testing.T) *writeLog {
	return &writeLog{t: t, accounts: map[string]ackedState{}, revisions: map[uint64]string{}}
}

// An ackedState is the last state of an object that the cluster acknowledged.
type ackedState struct {
	revision uint64
	step     string
	deleted  bool
}

// write creates, patches and deletes until the first failure.
func (l *writeLog) write(
	ctx context.Context, accounts coreclient.ServiceAccountInterface, prefix string, acknowledged chan<- struct{},
) error {
	for i := 0; ; i++ {
		name := fmt.Sprintf("%s-%d", prefix, i)
		meta := metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{"step": "created"},
			Annotations: map[string]string{"padding": l.padding},
		}
		if err := l.record(accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})); err != nil {
			if isDiskFull(err) { // This error promises that nothing was stored.
				l.recordDeletion(name, nil)
			}
			return err
		}
		if err := l.record(accounts.Patch(ctx, name, types.MergePatchType,
			[]byte(`{"metadata":{"labels":{"step":"patched"}}}`), metav1.PatchOptions{})); err != nil {
			return err
		}
		if i%3 == 2 {
			l.recordDeletion(name, accounts.Delete(ctx, name, metav1.DeleteOptions{}))
		}
		select {
		case acknowledged <- struct{}{}:
		default:
		}
	}
}

func (l *writeLog) record(account *corev1.ServiceAccount, err error) error {
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	revision := l.revision(account.ResourceVersion)
	if other, used := l.revisions[revision]; used || revision <= l.floor {
		l.t.Errorf("%s got revision %d, which is not new (%q had it; the last run reached %d)", account.Name, revision,
			other, l.floor)
	}
	l.revisions[revision] = account.Name
	l.latest = max(l.latest, revision)
	l.accounts[account.Name] = ackedState{revision: revision, step: account.Labels["step"]}
	return nil
}

func (l *writeLog) recordDeletion(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A failed delete may or may not have taken effect, so the object is no longer checked.
	l.accounts[name] = (ackedState{deleted: true})
	if err != nil {
		delete(l.accounts, name)
	}
}

// audit compares a restarted cluster with the log. No writer may be running.
func (l *writeLog) audit(accounts coreclient.ServiceAccountInterface) {
	list, err := accounts.List(l.t.Context(), metav1.ListOptions{})
	must(l.t, err)
	l.floor = l.latest
	if revision := l.revision(list.ResourceVersion); revision < l.floor {
		l.t.Errorf("the revision went back from %d to %d", l.floor, revision)
	}
	found := map[string]ackedState{}
	for _, account := range list.Items {
		found[account.Name] = ackedState{revision: l.revision(account.ResourceVersion), step: account.Labels["step"]}
	}
	for name, want := range l.accounts {
		got, exists := found[name]
		got.deleted = !exists
		unansweredPatchLanded := want.step == "created" && got.step == "patched" && got.revision > want.revision
		if got != want && !unansweredPatchLanded {
			l.t.Errorf("%s is %+v, and was acknowledged as %+v", name, got, want)
		}
	}
}

func (l *writeLog) revision(resourceVersion string) uint64 {
	revision, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		l.t.Error(err)
	}
	return revision
}
