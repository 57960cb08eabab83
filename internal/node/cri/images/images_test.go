package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
)

const (
	private, public = "r.test/private:1", "r.test/public:1"
	privateID       = "c0ffee"
	ifNotPresent    = corev1.PullIfNotPresent
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is a Store on a model of a runtime, and of a registry that wants the password "right" for the private image.
type node struct {
	cri.ImageManagerService
	t     *testing.T
	store *Store
	// ids are by name.
	ids   map[string]string
	pulls int
	// afterPull runs when the runtime has an image, and the Store does not know that yet.
	afterPull func() error
}

func newNode(t *testing.T) *node {
	n := &node{t: t, ids: map[string]string{}, afterPull: func() error { return nil }}
	n.store = n.open(filepath.Join(t.TempDir(), "images.json"))
	return n
}

func (n *node) open(path string) *Store {
	store, err := Open(n.t.Context(), n, path)
	must(n.t, err)
	return store
}

func (n *node) ImageStatus(_ context.Context, spec *runtimeapi.ImageSpec, _ bool) (*runtimeapi.ImageStatusResponse, error) {
	image := &runtimeapi.Image{}
	for name, id := range n.ids {
		if id == n.ids[spec.Image] || strings.HasPrefix(id, strings.TrimSuffix(spec.Image, ":latest")) {
			image.Id, image.RepoTags = id, append(image.RepoTags, name)
		}
	}
	if image.Id == "" {
		image = nil
	}
	return &runtimeapi.ImageStatusResponse{Image: image}, nil
}

func (n *node) PullImage(
	_ context.Context, spec *runtimeapi.ImageSpec, auth *runtimeapi.AuthConfig, _ *runtimeapi.PodSandboxConfig,
) (string, error) {
	n.pulls++
	switch {
	case spec.Image == public:
		n.ids[public] = "beef"
	case spec.Image == private && auth.GetPassword() == "right":
		n.ids[private] = privateID
	default:
		return "", errors.New("denied")
	}
	return n.ids[spec.Image], n.afterPull()
}

func (n *node) RemoveImage(_ context.Context, spec *runtimeapi.ImageSpec) error {
	for name, id := range n.ids {
		if id == spec.Image {
			delete(n.ids, name)
		}
	}
	return nil
}

// ensure takes the Pod's Secrets as UID=PASSWORD, and returns "cached", "pulled" or the reason of the refusal.
func (n *node) ensure(ctx context.Context, image string, policy corev1.PullPolicy, logins ...string) string {
	var secrets []*corev1.Secret
	for _, login := range logins {
		uid, password, _ := strings.Cut(login, "=")
		secrets = append(secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid)}, Data: map[string][]byte{
			corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths": {"r.test": {"username": "u", "password": %q}}}`,
				password),
		}})
	}
	before := n.pulls
	_, err := n.store.Ensure(ctx, Request{
		Container: &corev1.Container{Image: image, ImagePullPolicy: policy},
		Secrets:   func() []*corev1.Secret { return secrets }, RecordEvent: func(_, _ string) {},
	})
	if waiting, refused := errors.AsType[lifecycle.WaitingError](err); refused {
		return waiting.Reason
	} else if n.pulls > before {
		return "pulled"
	}
	return "cached"
}

func (n *node) expect(want, image string, policy corev1.PullPolicy, logins ...string) {
	n.t.Helper()
	if got := n.ensure(n.t.Context(), image, policy, logins...); got != want {
		n.t.Errorf("%s, %s, with %v: got %s, want %s", image, policy, logins, got, want)
	}
}

func (n *node) expectOtherPodsRefused() {
	n.t.Helper()
	for _, image := range []string{private, privateID, privateID[:3]} {
		for _, logins := range [][]string{nil, {"theirs=wrong"}} {
			n.expect("ErrImagePull", image, ifNotPresent, logins...)
			n.expect("ErrImagePull", image, corev1.PullAlways, logins...)
			n.expect("ErrImageNeverPull", image, corev1.PullNever, logins...)
		}
	}
}

func TestAPrivateImageIsOnlyForPodsWithItsCredentials(t *testing.T) {
	n := newNode(t)
	n.expect("pulled", private, ifNotPresent, "old=wrong", "ours=right")
	for range 2 {
		n.expectOtherPodsRefused()
		n.expect("ErrImagePull", private, ifNotPresent, "old=wrong")
		n.expect("cached", private, ifNotPresent, "ours=right")
		n.expect("cached", private, corev1.PullNever, "copy=right")
		n.expect("cached", private, ifNotPresent, "ours=rotated")
		n.store = n.open(n.store.path)
	}
	if text, err := os.ReadFile(n.store.path); err != nil || strings.Contains(string(text), "right") {
		t.Errorf("the records are %s, %v", text, err)
	}
}

func TestAnImageStaysPrivateHoweverItsPullEnds(t *testing.T) {
	for name, interrupt := range map[string]func(n *node, cancel func()) error{
		"it is under way":     func(n *node, _ func()) error { n.expectOtherPodsRefused(); return nil },
		"the Pod is deleted":  func(_ *node, cancel func()) error { cancel(); return context.Canceled },
		"the agent is killed": func(n *node, _ func()) error { n.store = n.open(n.copyOfRecords()); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			n.afterPull = func() error { return interrupt(n, cancel) }
			n.ensure(ctx, private, ifNotPresent, "ours=right")
			n.afterPull = func() error { return nil }
			n.expectOtherPodsRefused()
			n.store = n.open(n.store.path)
			n.expectOtherPodsRefused()
			n.ensure(t.Context(), private, ifNotPresent, "ours=right")
			n.expect("cached", private, corev1.PullNever, "ours=right")
		})
	}
}

func (n *node) copyOfRecords() string {
	text, err := os.ReadFile(n.store.path)
	must(n.t, err)
	must(n.t, os.WriteFile(n.store.path+".copy", text, 0o600))
	return n.store.path + ".copy"
}

func TestAnImageThatNeededNoSecretStaysPublic(t *testing.T) {
	n := newNode(t)
	n.expect("pulled", public, ifNotPresent, "ours=right")
	n.expect("pulled", public, ifNotPresent)
	n.expect("pulled", public, corev1.PullAlways, "ours=right")

	n.expect("ErrImagePull", private, ifNotPresent, "ours=wrong")
	n.ids[private] = privateID // loaded by hand
	n.expect("pulled", private, corev1.PullAlways, "ours=right")
	n.store = n.open(n.store.path)
	for _, image := range []string{public, private, privateID} {
		n.expect("cached", image, corev1.PullNever)
	}
}

func TestRemovePrivateRemovesOnlyPrivateImages(t *testing.T) {
	for alias, want := range map[string][]string{
		"": {public}, "r.test/tagged-by-hand:1": {private, public, "r.test/tagged-by-hand:1"},
	} {
		n := newNode(t)
		n.expect("pulled", public, ifNotPresent)
		n.expect("pulled", private, ifNotPresent, "ours=right")
		if alias != "" {
			n.ids[alias] = privateID
			n.expect("cached", alias, corev1.PullNever)
		}
		must(t, n.store.RemovePrivate(t.Context()))
		if len(n.ids) != len(want) || slices.ContainsFunc(want, func(name string) bool { return n.ids[name] == "" }) {
			t.Errorf("left are %v, want %v", n.ids, want)
		}
	}
}
