package token

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// leeway is how long a token outlives its expiry, and the deletion time of an object that still exists.
const leeway = time.Minute

var errInvalidated = errors.New("service account token has been invalidated")

// AuthenticateToken accepts a token for the audiences in ctx, or else for the API server's. It says why
// only when it refuses a token of its own, and no error holds any part of one.
func (i *Issuer) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	c, ours := i.verify(token)
	if !ours {
		return nil, false, nil
	}
	if c.Issuer == legacyIssuer {
		return i.authenticateLegacy(ctx, token, c.legacyClaims)
	}
	audiences, err := i.wantedAudiences(ctx, c.Audience)
	if err := cmp.Or(err, c.checkTime(), i.checkObjects(c.Kubernetes)); err != nil {
		return nil, false, err
	}
	b := c.Kubernetes
	account := serviceaccount.ServiceAccountInfo{
		Namespace: b.Namespace, Name: b.Account.Name, UID: string(b.Account.UID), CredentialID: "JTI=" + c.ID,
		PodName: b.Pod.Name, PodUID: string(b.Pod.UID), NodeName: b.Node.Name, NodeUID: string(b.Node.UID),
	}
	return &authenticator.Response{User: account.UserInfo(), Audiences: audiences}, true, nil
}

// Audiences are the API server's.
func (i *Issuer) Audiences() authenticator.Audiences { return i.audiences }

func (i *Issuer) wantedAudiences(ctx context.Context, offered []string) (authenticator.Audiences, error) {
	wanted, given := authenticator.AudiencesFrom(ctx)
	if !given {
		wanted = i.audiences
	}
	if both := authenticator.Audiences(offered).Intersect(wanted); len(both) > 0 {
		return both, nil
	}
	return nil, fmt.Errorf("token audiences %q is invalid for the target audiences %q", offered, wanted)
}

// verify checks what cannot change: the signature and the issuer.
func (i *Issuer) verify(token string) (*claims, bool) {
	hash := sha256.Sum256([]byte(token))
	if known, ok := i.verified.Get(hash); ok {
		return known.(*claims), true
	}
	c := &claims{}
	_, err := jwt.ParseWithClaims(token, c, func(*jwt.Token) (any, error) { return &i.key.PublicKey, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodES256.Name}), jwt.WithStrictDecoding(), jwt.WithoutClaimsValidation())
	if err != nil || c.Issuer != i.url && c.Issuer != legacyIssuer {
		return nil, false
	}
	i.verified.Add(hash, c)
	return c, true
}

func (c *claims) checkTime() error {
	switch err := jwt.NewValidator(jwt.WithLeeway(leeway), jwt.WithExpirationRequired()).Validate(c); {
	case errors.Is(err, jwt.ErrTokenExpired):
		return errors.New("service account token has expired")
	case err != nil:
		return errors.New("service account token is not valid yet")
	}
	return nil
}

func (i *Issuer) checkObjects(b binding) error {
	good := alive[*corev1.ServiceAccount](i.cache, b.Namespace, b.Account)
	switch {
	case b.Pod.Name != "":
		good = good && alive[*corev1.Pod](i.cache, b.Namespace, b.Pod)
	case b.Secret.Name != "":
		good = good && alive[*corev1.Secret](i.cache, b.Namespace, b.Secret)
	case b.Node.Name != "":
		good = good && alive[*corev1.Node](i.cache, "", b.Node)
	}
	if !good {
		return errInvalidated
	}
	return nil
}

func alive[T registry.Object](cache registry.Cache, namespace string, ref reference) bool {
	obj, exists := registry.Get[T](cache, namespace, ref.Name)
	if !exists || obj.GetUID() != ref.UID {
		return false
	}
	deleted := obj.GetDeletionTimestamp()
	return deleted == nil || time.Since(deleted.Time) <= leeway
}
