package serviceaccount

import (
	"bytes"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A Signer returns an account's token for a Secret.
type Signer func(account *corev1.ServiceAccount, secret string) (string, error)

// Tokens returns the controller that fills the Secrets of type kubernetes.io/service-account-token,
// and deletes those whose account is gone.
func Tokens(sign Signer, rootCA []byte) control.Controller[*corev1.Secret] {
	return control.Controller[*corev1.Secret]{
		Identity: control.Identity{Name: "serviceaccount-token"},
		For:      kinds.Secrets,
		Uses:     []control.Access{kinds.Secrets.Read(control.Update, control.Delete), kinds.ServiceAccounts.Read()},
		When:     isLiveToken,
		Plan:     tokens{sign, rootCA}.plan,
	}
}

func isLiveToken(secret *corev1.Secret) bool {
	return secret.Type == corev1.SecretTypeServiceAccountToken && secret.DeletionTimestamp == nil
}

// isTokenOf is false for the token of an earlier account of the same name.
func isTokenOf(secret *corev1.Secret, account *corev1.ServiceAccount) bool {
	uid := types.UID(secret.Annotations[corev1.ServiceAccountUIDKey])
	return secret.Type == corev1.SecretTypeServiceAccountToken &&
		secret.Annotations[corev1.ServiceAccountNameKey] == account.Name && (uid == "" || uid == account.UID)
}

type tokens struct {
	sign   Signer
	rootCA []byte
}

var accounts = kinds.ServiceAccounts.Only(func(_, _ *corev1.ServiceAccount) bool { return false })

func (t tokens) plan(v control.View, secret *corev1.Secret) (p control.Plan[*corev1.Secret]) {
	named := control.Ref{
		Resource: accounts.Resource, Namespace: secret.Namespace,
		Name: secret.Annotations[corev1.ServiceAccountNameKey],
		UID:  types.UID(secret.Annotations[corev1.ServiceAccountUIDKey]),
	}
	account, exists := accounts.Get(v, named.Namespace, named.Name)
	if !exists || !isTokenOf(secret, account) {
		deletion := kinds.Secrets.DeleteWith(secret, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{ResourceVersion: &secret.ResourceVersion},
		})
		if len(content.IsPathSegmentName(named.Name)) == 0 { // an invalid name can neither exist nor be looked up
			deletion = deletion.Provided(control.Gone(named)) // the cache may show the Secret before its ServiceAccount
		}
		p.Add(deletion)
		p.Why = fmt.Sprintf("its ServiceAccount %q is gone", named.Name)
		return p
	}
	token := secret.Data[corev1.ServiceAccountTokenKey]
	if len(token) > 0 && len(secret.Data[corev1.ServiceAccountNamespaceKey]) > 0 &&
		bytes.Equal(secret.Data[corev1.ServiceAccountRootCAKey], t.rootCA) {
		return p
	}
	if ptr.Deref(secret.Immutable, false) {
		p.Why = "it is immutable, so it cannot be given a token or the current root CA"
		p.Warn("SecretImmutable", p.Why)
		return p
	}
	if len(token) == 0 {
		signed, err := t.sign(account, secret.Name)
		if err != nil {
			panic(err) // the key was checked when it was loaded
		}
		token = []byte(signed)
	}
	p.Add(kinds.Secrets.Update(secret, func(secret *corev1.Secret) {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[corev1.ServiceAccountTokenKey] = token
		secret.Data[corev1.ServiceAccountNamespaceKey] = []byte(secret.Namespace)
		secret.Data[corev1.ServiceAccountRootCAKey] = t.rootCA
		secret.Annotations[corev1.ServiceAccountUIDKey] = string(account.UID)
	}).Provided(control.Exists(accounts.Ref(account)))) // the cache may still show a deleted account of the same name
	p.Why = "it lacks its token, its namespace or the current root CA"
	return p
}
