package token

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/subtle"
	"errors"

	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/setpoint/setpoint/internal/api/legacytoken"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// legacyIssuer marks the tokens that live in Secrets. They do not expire.
const legacyIssuer = "kubernetes/serviceaccount"

var errSuspended = errors.New("service account token has been marked invalid: to use it again, remove the label " +
	legacytoken.InvalidSinceLabel + " from its Secret")

type legacyClaims struct {
	Namespace  string    `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	Secret     string    `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	Account    string    `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	AccountUID types.UID `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
}

// ForSecret signs a token that is good for as long as the account exists and the Secret holds that very token.
func ForSecret(key crypto.Signer, account *corev1.ServiceAccount, secret string) (string, error) {
	id, err := keyID(key)
	if err != nil {
		return "", err
	}
	method, err := MethodFor(key)
	if err != nil {
		return "", err
	}
	token := jwt.NewWithClaims(method, claims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: legacyIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name),
		},
		legacyClaims: legacyClaims{account.Namespace, secret, account.Name, account.UID},
	})
	token.Header["kid"] = id
	return token.SignedString(key)
}

// MethodFor returns how a key signs tokens, if API servers accept such a key.
func MethodFor(key crypto.Signer) (jwt.SigningMethod, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return jwt.SigningMethodRS256, nil
	case *ecdsa.PrivateKey:
		if method := map[int]jwt.SigningMethod{
			256: jwt.SigningMethodES256, 384: jwt.SigningMethodES384, 521: jwt.SigningMethodES512,
		}[key.Params().BitSize]; method != nil {
			return method, nil
		}
	}
	return nil, errors.New("it is neither an RSA key, nor an ECDSA key on P-256, P-384 or P-521")
}

func (i *Issuer) authenticateLegacy(ctx context.Context, token string, c legacyClaims) (*authenticator.Response, bool, error) {
	audiences, err := i.wantedAudiences(ctx, i.audiences)
	if err != nil {
		return nil, false, err
	}
	secret, found := registry.Get[*corev1.Secret](i.cache, c.Namespace, c.Secret)
	if !found || secret.DeletionTimestamp != nil ||
		subtle.ConstantTimeCompare(secret.Data[corev1.ServiceAccountTokenKey], []byte(token)) == 0 {
		return nil, false, errInvalidated
	}
	account, found := registry.Get[*corev1.ServiceAccount](i.cache, c.Namespace, c.Account)
	if !found || account.DeletionTimestamp != nil || account.UID != c.AccountUID {
		return nil, false, errInvalidated
	}
	if i.RecordUse != nil {
		i.RecordUse(ctx, secret, account)
	}
	if secret.Labels[legacytoken.InvalidSinceLabel] != "" {
		return nil, false, errSuspended
	}
	return &authenticator.Response{
		User: serviceaccount.UserInfo(c.Namespace, c.Account, string(c.AccountUID)), Audiences: audiences,
	}, true, nil
}
