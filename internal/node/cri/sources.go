//go:build linux

package cri

import (
	"context"
	"fmt"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// A token is renewed after this share of its life, or after a day.
const tokenRenewalPoint, longestTokenUse = 0.8, 24 * time.Hour

// sources has the objects that one Pod refers to. It watches each from its first use, by name, which is all that a
// node may do. So a container can start again while the API server is away.
type sources struct {
	client  kubernetes.Interface
	changed func()

	watching context.Context
	stop     context.CancelFunc
	watches  sync.WaitGroup

	mu         sync.Mutex
	configMaps map[string]mirror[*corev1.ConfigMap]
	secrets    map[string]mirror[*corev1.Secret]
	tokens     map[tokenUse]token
}

type tokenUse struct {
	audience string
	seconds  int64
}

type token struct {
	text    string
	renewAt time.Time
}

func newSources(client kubernetes.Interface, changed func()) *sources {
	s := &sources{
		client: client, changed: changed,
		configMaps: map[string]mirror[*corev1.ConfigMap]{}, secrets: map[string]mirror[*corev1.Secret]{}, tokens: map[tokenUse]token{},
	}
	s.watching, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *sources) close() {
	s.mu.Lock()
	s.stop()
	clear(s.tokens)
	s.mu.Unlock()
	s.watches.Wait()
}

// tokenIsDue reports whether one should be renewed.
func (s *sources) tokenIsDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tokens {
		if time.Now().After(t.renewAt) {
			return true
		}
	}
	return false
}

// podSources is the translate.Sources of one step.
type podSources struct {
	*sources
	ctx context.Context
	pod *corev1.Pod
}

func (s *sources) of(ctx context.Context, pod *corev1.Pod) podSources { return podSources{s, ctx, pod} }

func (s podSources) ConfigMap(name string) (*corev1.ConfigMap, error) {
	return watched(s, s.configMaps, "configmap", name, &corev1.ConfigMap{})
}

func (s podSources) Secret(name string) (*corev1.Secret, error) {
	return watched(s, s.secrets, "secret", name, &corev1.Secret{})
}

// watched asks the server until the watch has begun, which also tells why if it cannot.
func watched[T object](s podSources, mirrors map[string]mirror[T], kind, name string, into T) (T, error) {
	client, resource := s.client.CoreV1().RESTClient(), kind+"s"
	s.mu.Lock()
	m, begun := mirrors[name]
	if !begun {
		m = newMirror(client, resource, s.pod.Namespace, fields.OneTermEqualSelector("metadata.name", name), into.DeepCopyObject().(T), s.changed, nil)
		if mirrors[name] = m; s.watching.Err() == nil {
			s.watches.Go(func() { m.RunWithContext(s.watching) })
		}
	}
	s.mu.Unlock()
	if m.isFilled() {
		if obj, found := m.get(s.pod.Namespace + "/" + name); found {
			return obj, nil
		}
	} else if err := client.Get().Namespace(s.pod.Namespace).Resource(resource).Name(name).Timeout(requestTimeout).Do(s.ctx).Into(into); !apierrors.IsNotFound(err) {
		return into, err
	}
	return into, apierrors.NewNotFound(corev1.Resource(kind), name)
}

func (s podSources) Token(source *corev1.ServiceAccountTokenProjection) (string, error) {
	use := tokenUse{source.Audience, ptr.Deref(source.ExpirationSeconds, int64(time.Hour.Seconds()))}
	s.mu.Lock()
	t := s.tokens[use]
	s.mu.Unlock()
	if time.Now().Before(t.renewAt) {
		return t.text, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &use.seconds, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: s.pod.Name, UID: s.pod.UID},
	}}
	if use.audience != "" {
		request.Spec.Audiences = []string{use.audience}
	}
	ctx, cancel := context.WithTimeout(s.ctx, requestTimeout)
	defer cancel()
	request, err := s.client.CoreV1().ServiceAccounts(s.pod.Namespace).CreateToken(ctx, s.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot get a token: %w", err)
	}
	life := time.Duration(tokenRenewalPoint*float64(ptr.Deref(request.Spec.ExpirationSeconds, use.seconds))) * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	// By the wall clock, which goes on while the machine sleeps.
	s.tokens[use] = token{request.Status.Token, time.Now().Round(0).Add(min(life, longestTokenUse))}
	return request.Status.Token, nil
}

// claim returns one, and the volume that it is bound to.
func (s *sources) claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	claim, err := s.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	} else if !volumestate.Bound(claim) {
		return nil, nil, fmt.Errorf("the claim %s is not bound", name)
	}
	bound, err := s.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	// Whoever makes a claim can have it name any volume.
	if err == nil && (bound.Spec.ClaimRef == nil || bound.Spec.ClaimRef.UID != claim.UID) {
		err = fmt.Errorf("the PersistentVolume %s is not bound to the claim %s", bound.Name, name)
	}
	return claim, bound, err
}

func (s *sources) runtimeHandler(ctx context.Context, className string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	class, err := s.client.NodeV1().RuntimeClasses().Get(ctx, className, metav1.GetOptions{})
	return class.Handler, err
}
