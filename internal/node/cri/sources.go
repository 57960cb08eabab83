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
	"github.com/setpoint/setpoint/internal/node/admit"
)

// A token is renewed after this fraction of its lifetime, or after a day if that is sooner.
const tokenRenewalPoint, maxTokenAge = 0.8, 24 * time.Hour

// sources caches the ConfigMaps, Secrets and service account tokens of one Pod, so that a container can restart while
// the API server is unreachable. Each object is watched by name from its first use, which is all that the Node
// authorizer allows.
//
// It is safe for concurrent use.
type sources struct {
	client  kubernetes.Interface
	changed func()

	watching context.Context
	stop     context.CancelFunc
	watches  sync.WaitGroup

	// mu guards the maps. It also orders the start of a watch with close, so that none starts once close is waiting. It
	// is not held during a request.
	mu         sync.Mutex
	configMaps map[string]objectCache[*corev1.ConfigMap]
	secrets    map[string]objectCache[*corev1.Secret]
	tokens     map[tokenKey]token
}

type tokenKey struct {
	audience string
	seconds  int64
}

type token struct {
	text    string
	renewAt time.Time
}

func newSources(client kubernetes.Interface, changed func()) *sources {
	s := &sources{
		client:     client,
		changed:    changed,
		configMaps: map[string]objectCache[*corev1.ConfigMap]{},
		secrets:    map[string]objectCache[*corev1.Secret]{},
		tokens:     map[tokenKey]token{},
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

// tokenIsDue reports whether any token should be renewed.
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

// podSources implements translate.Sources for the duration of one step.
type podSources struct {
	*sources
	ctx context.Context
	pod *corev1.Pod
}

func (s *sources) of(ctx context.Context, pod *corev1.Pod) podSources { return podSources{s, ctx, pod} }

func (s podSources) ConfigMap(name string) (*corev1.ConfigMap, error) {
	return getWatched(s, s.configMaps, "configmap", name, &corev1.ConfigMap{})
}

func (s podSources) Secret(name string) (*corev1.Secret, error) {
	return getWatched(s, s.secrets, "secret", name, &corev1.Secret{})
}

// getWatched returns an object from its cache, which it starts on first use. Until that has synced it asks the API
// server, which also gives the proper error if the object cannot be read.
func getWatched[T object](s podSources, byName map[string]objectCache[T], kind, name string, into T) (T, error) {
	client, resource := s.client.CoreV1().RESTClient(), kind+"s"
	s.mu.Lock()
	m, started := byName[name]
	if !started {
		m = newObjectCache(client, resource, s.pod.Namespace, fields.OneTermEqualSelector("metadata.name", name),
			into.DeepCopyObject().(T), s.changed, nil)
		byName[name] = m
		if s.watching.Err() == nil {
			s.watches.Go(func() { m.RunWithContext(s.watching) })
		}
	}
	s.mu.Unlock()
	if m.hasSynced() {
		if obj, found := m.get(s.pod.Namespace + "/" + name); found {
			return obj, nil
		}
	} else {
		request := client.Get().Namespace(s.pod.Namespace).Resource(resource).Name(name).Timeout(requestTimeout)
		if err := request.Do(s.ctx).Into(into); !apierrors.IsNotFound(err) {
			return into, err
		}
	}
	return into, apierrors.NewNotFound(corev1.Resource(kind), name)
}

func (s podSources) Token(source *corev1.ServiceAccountTokenProjection) (string, error) {
	key := tokenKey{source.Audience, ptr.Deref(source.ExpirationSeconds, int64(time.Hour.Seconds()))}
	s.mu.Lock()
	t := s.tokens[key]
	s.mu.Unlock()
	if time.Now().Before(t.renewAt) {
		return t.text, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &key.seconds,
		BoundObjectRef: &authenticationv1.BoundObjectReference{
			APIVersion: "v1", Kind: "Pod", Name: s.pod.Name, UID: s.pod.UID,
		},
	}}
	if key.audience != "" {
		request.Spec.Audiences = []string{key.audience}
	}
	ctx, cancel := context.WithTimeout(s.ctx, requestTimeout)
	defer cancel()
	request, err := s.client.CoreV1().ServiceAccounts(s.pod.Namespace).CreateToken(ctx, s.pod.Spec.ServiceAccountName,
		request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot get a token: %w", err)
	}
	life := time.Duration(tokenRenewalPoint*float64(ptr.Deref(request.Spec.ExpirationSeconds, key.seconds))) * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	// Round(0) drops the monotonic reading, because only the wall clock advances while the machine is suspended.
	s.tokens[key] = token{request.Status.Token, time.Now().Round(0).Add(min(life, maxTokenAge))}
	return request.Status.Token, nil
}

// claim returns the bound claim behind one of a Pod's volumes, and the PersistentVolume that it names.
func (s *sources) claim(
	ctx context.Context, pod *corev1.Pod, volume *corev1.Volume,
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	claims := s.client.CoreV1().PersistentVolumeClaims(pod.Namespace)
	claim, err := claims.Get(ctx, volumestate.ClaimName(pod, volume), metav1.GetOptions{})
	if err == nil {
		err = admit.CheckClaim(pod, volume, claim)
	}
	if err != nil {
		return nil, nil, err
	}
	bound, err := s.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	return claim, bound, err
}

func (s *sources) runtimeHandler(ctx context.Context, className string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	class, err := s.client.NodeV1().RuntimeClasses().Get(ctx, className, metav1.GetOptions{})
	return class.Handler, err
}
