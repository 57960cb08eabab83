// Package token issues service-account tokens, and decides for how long they are good: until they
// expire, or their account or the object that they are bound to is gone.
package token

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const (
	// InClusterURL is where Pods find the API server, and the default issuer.
	InClusterURL = "https://kubernetes.default.svc"

	// cacheSize is how many tokens need no second check of their signature.
	cacheSize = 4096
)

// An Issuer signs tokens and checks them.
type Issuer struct {
	// RecordUse is optional, and must be set before the first token is checked.
	RecordUse UseRecorder

	url       string                  // its name in tokens
	audiences authenticator.Audiences // the API server's
	key       *ecdsa.PrivateKey
	keyID     string
	cache     registry.Cache
	verified  *lru.Cache // claims, by the token's hash
}

// NewIssuer signs with a P-256 key, and looks in cache for the objects that tokens name. The url may be "", and is
// the default of the API server's audiences.
func NewIssuer(url string, audiences []string, key *ecdsa.PrivateKey, cache registry.Cache) (*Issuer, error) {
	id, err := keyID(key)
	if err != nil {
		return nil, err
	}
	url = cmp.Or(url, InClusterURL)
	if len(audiences) == 0 {
		audiences = []string{url}
	}
	return &Issuer{url: url, audiences: audiences, key: key, keyID: id, cache: cache, verified: lru.New(cacheSize)}, nil
}

func keyID(key crypto.Signer) (string, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	id := sha256.Sum256(public)
	return base64.RawURLEncoding.EncodeToString(id[:]), err
}

type claims struct {
	jwt.RegisteredClaims
	Kubernetes binding `json:"kubernetes.io,omitzero"`
	legacyClaims
}

// A binding names the objects that a token depends on. Beside a Pod, the Node is only information.
type binding struct {
	Namespace string    `json:"namespace"`
	Node      reference `json:"node,omitzero"`
	Pod       reference `json:"pod,omitzero"`
	Secret    reference `json:"secret,omitzero"`
	Account   reference `json:"serviceaccount"`
	// WarnAfter is when a token that outlasts its request should have been replaced.
	WarnAfter *jwt.NumericDate `json:"warnafter,omitempty"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

const (
	// MountedSeconds is upstream's odd hour, by which a request is known to be for the volume that every Pod gets.
	MountedSeconds = 3607
	// mountedLifetime is what such a token really has, for the programs that read it only once. It ends with its Pod
	// all the same.
	mountedLifetime = 365 * 24 * time.Hour
)

// Issue answers a valid request that has its lifetime set. It fills in the default audience.
func (i *Issuer) Issue(account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error {
	bound := binding{Namespace: account.Namespace, Account: reference{account.Name, account.UID}}
	if ref := request.Spec.BoundObjectRef; ref != nil {
		if err := i.bind(&bound, ref); err != nil {
			return err
		}
	}
	if len(request.Spec.Audiences) == 0 {
		request.Spec.Audiences = slices.Clone(i.audiences)
	}
	now := jwt.NewNumericDate(time.Now())
	expiry := now.Add(time.Duration(*request.Spec.ExpirationSeconds) * time.Second)
	end := expiry
	if *request.Spec.ExpirationSeconds == MountedSeconds && bound.Pod.Name != "" &&
		len(i.audiences.Intersect(request.Spec.Audiences)) == len(request.Spec.Audiences) {
		end, bound.WarnAfter = now.Add(mountedLifetime), jwt.NewNumericDate(expiry)
	}
	token := jwt.NewWithClaims(jwt.SigningMethodES256, claims{Kubernetes: bound, RegisteredClaims: jwt.RegisteredClaims{
		Issuer: i.url, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name), Audience: request.Spec.Audiences,
		IssuedAt: now, NotBefore: now, ExpiresAt: jwt.NewNumericDate(end), ID: string(uuid.NewUUID()),
	}})
	token.Header["kid"] = i.keyID
	signed, err := token.SignedString(i.key)
	request.Status = authenticationv1.TokenRequestStatus{Token: signed, ExpirationTimestamp: metav1.NewTime(expiry)}
	return err
}

func (i *Issuer) bind(b *binding, ref *authenticationv1.BoundObjectReference) (err error) {
	switch kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind); kind.GroupKind() {
	case schema.GroupKind{Kind: "Secret"}:
		_, b.Secret, err = resolve[*corev1.Secret](i.cache, "secrets", b.Namespace, ref)
	case schema.GroupKind{Kind: "Node"}:
		_, b.Node, err = resolve[*corev1.Node](i.cache, "nodes", "", ref)
	case schema.GroupKind{Kind: "Pod"}:
		err = i.bindToPod(b, ref)
	default:
		err = apierrors.NewBadRequest(fmt.Sprintf("cannot bind token to object of type %s", kind))
	}
	return err
}

func (i *Issuer) bindToPod(b *binding, ref *authenticationv1.BoundObjectReference) error {
	pod, found, err := resolve[*corev1.Pod](i.cache, "pods", b.Namespace, ref)
	if err != nil {
		return err
	}
	if pod.Spec.ServiceAccountName != b.Account.Name {
		return apierrors.NewBadRequest(fmt.Sprintf(
			"cannot bind token for serviceaccount %q to pod running with different serviceaccount name.", b.Account.Name))
	}
	b.Pod, b.Node.Name = found, pod.Spec.NodeName
	if node, exists := registry.Get[*corev1.Node](i.cache, "", pod.Spec.NodeName); exists {
		b.Node.UID = node.UID
	}
	return nil
}

func resolve[T registry.Object](
	cache registry.Cache, resource, namespace string, ref *authenticationv1.BoundObjectReference,
) (T, reference, error) {
	obj, exists := registry.Get[T](cache, namespace, ref.Name)
	if !exists {
		return obj, reference{}, apierrors.NewNotFound(corev1.Resource(resource), ref.Name)
	}
	if ref.UID != "" && ref.UID != obj.GetUID() {
		return obj, reference{}, apierrors.NewConflict(corev1.Resource(ref.Kind), ref.Name,
			fmt.Errorf("the bound object has the UID %s, not %s: it may have been deleted and created again",
				obj.GetUID(), ref.UID))
	}
	return obj, reference{obj.GetName(), obj.GetUID()}, nil
}
