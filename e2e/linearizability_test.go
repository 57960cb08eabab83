//go:build unix

package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

var writes = flag.Int("writes", 300, "how many writes a recorded history of one server has")

// A call is one operation of the concurrent clients, which use a few ConfigMaps as registers. No value is written
// twice, so a value identifies a version.

type call struct {
	verb, key string
	value     string
	over      string // the value that an update has read
}

type answer struct {
	outcome metav1.StatusReason // "" for success
	value   string
}

// unknown is the outcome of a write that may take effect at any later time, or never.
const unknown metav1.StatusReason = "?"

// apply is the sequential specification of a register. The state of a register that does not exist is "".
func (c call) apply(state string) (next string, a answer) {
	switch {
	case c.verb == "create" && state != "":
		return state, answer{outcome: metav1.StatusReasonAlreadyExists}
	case c.verb != "create" && state == "":
		return state, answer{outcome: metav1.StatusReasonNotFound}
	case c.verb == "get":
		return state, answer{value: state}
	case c.verb == "update" && state != c.over:
		return state, answer{outcome: metav1.StatusReasonConflict}
	case c.verb == "delete":
		return "", answer{}
	}
	return c.value, answer{value: c.value}
}

func isLinearizable(operations []porcupine.Operation) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
			byKey := map[string][]porcupine.Operation{}
			for _, op := range all {
				byKey[op.Input.(call).key] = append(byKey[op.Input.(call).key], op)
			}
			return slices.Collect(maps.Values(byKey))
		},
		Init: func() any { return "" },
		Step: func(state, input, output any) (bool, any) {
			next, want := input.(call).apply(state.(string))
			return output == want || output.(answer).outcome == unknown, next
		},
	}, operations, 2*time.Minute)
}

func TestTheModelRefusesAStaleRead(t *testing.T) {
	history := []porcupine.Operation{
		{Input: call{verb: "create", value: "1"}, Output: answer{value: "1"}, Call: 1, Return: 2},
		{Input: call{verb: "patch", value: "2"}, Output: answer{value: "2"}, Call: 3, Return: 5},
		{Input: call{verb: "get"}, Output: answer{value: "1"}, Call: 4, Return: 7},
	}
	overlapping := isLinearizable(history)
	history[2].Call = 6
	if later := isLinearizable(history); overlapping != porcupine.Ok || later != porcupine.Illegal {
		t.Errorf("during the write: %s, after it: %s", overlapping, later)
	}
}

// A history records what clients and watchers have seen of one cluster, through any of its servers. mu guards the
// fields below it.
type history struct {
	t       *testing.T
	servers []coreclient.ConfigMapInterface
	began   time.Time
	// progress receives a value for each acknowledged write, if a receiver is waiting.
	progress          chan struct{}
	stopping          chan struct{}
	working, watching sync.WaitGroup

	mu           sync.Mutex
	operations   []porcupine.Operation
	acknowledged []event
	watched      [3][]event
}

type event struct {
	revision   uint64
	kind       watch.EventType
	key, value string
}

func eventOf(kind watch.EventType, register *corev1.ConfigMap) event {
	revision, _ := strconv.ParseUint(register.ResourceVersion, 10, 64)
	return event{revision, kind, register.Name, register.Data["value"]}
}

const (
	registers     = "register"
	lastKey       = "last"
	clients, keys = 6, 3
)

func record(t *testing.T, servers ...coreclient.ConfigMapInterface) *history {
	h := &history{t: t, servers: servers, began: time.Now(), progress: make(chan struct{}), stopping: make(chan struct{})}
	start, err := servers[0].List(t.Context(), metav1.ListOptions{})
	must(t, err)
	source := seeded(t)
	for i := range h.watched {
		random := source()
		h.watching.Go(func() { h.watch(i, start.ResourceVersion, random) })
	}
	for i := range clients {
		random := source()
		h.working.Go(func() { h.work(i, random) })
	}
	t.Cleanup(func() { h.working.Wait(); h.watching.Wait() })
	return h
}

// await returns after the given number of further acknowledged writes.
func (h *history) await(writes int) {
	h.t.Helper()
	for range writes {
		select {
		case <-h.progress:
		case <-time.After(patience):
			h.t.Fatal("no write succeeds")
		}
	}
}

func (h *history) work(client int, random *rand.Rand) {
	read := map[string]*corev1.ConfigMap{}
	for i := 0; h.t.Context().Err() == nil; i++ {
		select {
		case <-h.stopping:
			return
		default:
		}
		// The keys change each second, so that writes with an unknown outcome do not pile up on one.
		c := call{
			key:   fmt.Sprint("k", int(time.Since(h.began).Seconds())*keys+random.IntN(keys)),
			value: fmt.Sprint(client, "-", i),
		}
		server := h.servers[random.IntN(len(h.servers))]
		c.verb = []string{"get", "get", "list", "create", "update", "update", "patch", "delete"}[random.IntN(8)]
		if c.verb == "update" && read[c.key] == nil {
			c.verb = "get"
		}
		// Read first, so that few writes are sent to a server that is down, where each would have an unknown outcome.
		if _, err := h.do(server, call{verb: "get", key: c.key}, nil); !isDefinite(err) {
			continue
		}
		if seen, err := h.do(server, c, read[c.key]); err == nil && seen != nil {
			read[c.key] = seen
		}
	}
}

func isDefinite(err error) bool {
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err)
}

func (h *history) do(server coreclient.ConfigMapInterface, c call, read *corev1.ConfigMap) (seen *corev1.ConfigMap, err error) {
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
	defer cancel()
	register := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: c.key, Labels: map[string]string{registers: ""}},
		Data:       map[string]string{"value": c.value},
	}
	kind, called := watch.Modified, time.Since(h.began)
	switch c.verb {
	case "get":
		seen, err = server.Get(ctx, c.key, metav1.GetOptions{})
	case "list":
		c.verb = "get"
		var list *corev1.ConfigMapList
		list, err = server.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + c.key})
		if err == nil && len(list.Items) == 0 {
			err = apierrors.NewNotFound(corev1.Resource("configmaps"), c.key)
		} else if err == nil {
			seen = &list.Items[0]
		}
	case "create":
		kind = watch.Added
		seen, err = server.Create(ctx, register, metav1.CreateOptions{})
	case "update":
		register.ResourceVersion, c.over = read.ResourceVersion, read.Data["value"]
		seen, err = server.Update(ctx, register, metav1.UpdateOptions{})
	case "patch":
		seen, err = server.Patch(ctx, c.key, types.MergePatchType, fmt.Appendf(nil, `{"data": {"value": %q}}`, c.value),
			metav1.PatchOptions{})
	case "delete":
		err = server.Delete(ctx, c.key, metav1.DeleteOptions{})
	}
	op := porcupine.Operation{
		Input:  c,
		Output: answer{outcome: apierrors.ReasonForError(err)},
		Call:   int64(called),
		Return: int64(time.Since(h.began)),
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !isDefinite(err) && c.verb == "get":
		return nil, err
	case !isDefinite(err):
		op.Output, op.Return = answer{outcome: unknown}, math.MaxInt64
	case err == nil && seen != nil:
		op.Output = answer{value: seen.Data["value"]}
		if c.verb != "get" {
			h.acknowledged = append(h.acknowledged, eventOf(kind, seen))
			select {
			case h.progress <- struct{}{}:
			default:
			}
		}
	}
	h.operations = append(h.operations, op)
	return seen, err
}

// watch records events. It repeatedly ends its watch and resumes it on a random server. A server that has restarted
// lacks the history and refuses, so another is tried.
func (h *history) watch(watcher int, from string, random *rand.Rand) {
	for h.t.Context().Err() == nil {
		ctx, cancel := context.WithTimeout(h.t.Context(), time.Duration(random.Int64N(int64(500*time.Millisecond))))
		changes, err := h.servers[random.IntN(len(h.servers))].Watch(ctx, metav1.ListOptions{
			LabelSelector: registers, ResourceVersion: from, AllowWatchBookmarks: true,
		})
		for err == nil {
			change, open := <-changes.ResultChan()
			register, isObject := change.Object.(*corev1.ConfigMap)
			if !open || !isObject {
				changes.Stop()
				break
			}
			from = register.ResourceVersion
			if register.Name == lastKey {
				cancel()
				return
			}
			if change.Type != watch.Bookmark {
				h.mu.Lock()
				h.watched[watcher] = append(h.watched[watcher], eventOf(change.Type, register))
				h.mu.Unlock()
			}
		}
		cancel()
	}
}

// check stops the clients, and checks that their history is linearizable and that the watchers saw all of it in
// order. All servers must be up.
func (h *history) check() {
	t := h.t
	close(h.stopping)
	h.working.Wait()
	_, err := h.servers[0].Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: lastKey, Labels: map[string]string{registers: ""}},
	}, metav1.CreateOptions{})
	must(t, err)
	watched := make(chan struct{})
	go func() { h.watching.Wait(); close(watched) }()
	select {
	case <-watched:
	case <-time.After(patience):
		t.Fatal("a watcher never saw the last write")
	}
	if verdict := isLinearizable(h.operations); verdict != porcupine.Ok {
		t.Errorf("the history of %d operations: %s", len(h.operations), verdict)
	}
	events := h.watched[0]
	for _, other := range h.watched[1:] {
		if !slices.Equal(other, events) {
			t.Errorf("one watcher saw %d events, and another a different %d", len(events), len(other))
		}
	}
	seen, exists := map[event]bool{}, map[string]bool{}
	for i, e := range events {
		if i > 0 && e.revision <= events[i-1].revision || exists[e.key] == (e.kind == watch.Added) {
			t.Fatalf("%+v cannot follow %+v", e, events[max(0, i-3):i])
		}
		seen[e], exists[e.key] = true, e.kind != watch.Deleted
	}
	for _, e := range h.acknowledged {
		if !seen[e] {
			t.Fatalf("the watchers have missed %+v", e)
		}
	}
	t.Logf("%d operations and %d events", len(h.operations), len(events))
}

func TestConcurrentClientsSeeOneHistory(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	folder := t.TempDir()
	h := record(t, clientOf(t, startCluster(t, folder), folder).CoreV1().ConfigMaps(metav1.NamespaceDefault))
	h.await(*writes)
	h.check()
}
