// Package bootstraptoken implements the bootstrap signer, which signs the cluster-info ConfigMap with bootstrap tokens
// so that a joining node can verify it, and the token cleaner, which deletes expired tokens.
package bootstraptoken

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	clusterInfo     = "cluster-info"
	signaturePrefix = "jws-kubeconfig-"
)

var tokenName = regexp.MustCompile(`^bootstrap-token-([a-z0-9]{6})$`)

// Cleaner deletes the tokens that have expired.
var Cleaner = control.Controller[*corev1.Secret]{
	Identity: control.Identity{Name: "tokencleaner", Component: "token-cleaner"},
	For:      kinds.Secrets,
	Uses:     []control.Access{kinds.Secrets.Read(control.Delete)},
	When:     func(secret *corev1.Secret) bool { return isToken(secret) && secret.DeletionTimestamp == nil },
	Plan: func(v control.View, token *corev1.Secret) (p control.Plan[*corev1.Secret]) {
		if hasExpired(v, token) {
			p.Add(kinds.Secrets.DeleteWith(token, *metav1.NewRVDeletionPrecondition(token.ResourceVersion)))
			p.Why = "the token has expired"
		}
		return p
	},
}

func isToken(secret *corev1.Secret) bool {
	return secret.Namespace == metav1.NamespaceSystem && secret.Type == corev1.SecretTypeBootstrapToken
}

// hasExpired reports whether a token's expiration has passed or cannot be parsed.
func hasExpired(v control.View, token *corev1.Secret) bool {
	stated := string(token.Data["expiration"])
	expiry, err := time.Parse(time.RFC3339, stated)
	return stated != "" && (err != nil || v.Reached(expiry))
}

// Signer keeps a signature of kube-public/cluster-info's kubeconfig by each token that is meant for it.
var Signer = control.Controller[*corev1.ConfigMap]{
	Identity: control.Identity{Name: "bootstrapsigner", Component: "bootstrap-signer"},
	For:      kinds.ConfigMaps,
	Uses: []control.Access{
		kinds.Secrets.Read(),
		{Resource: kinds.ConfigMaps.Resource, Verbs: []control.Verb{control.Update}, Names: []string{clusterInfo}},
	},
	When: func(info *corev1.ConfigMap) bool {
		return info.Namespace == metav1.NamespacePublic && info.Name == clusterInfo && info.Data["kubeconfig"] != ""
	},
	Plan: planSignatures,
}

func planSignatures(v control.View, info *corev1.ConfigMap) (p control.Plan[*corev1.ConfigMap]) {
	data := maps.Clone(info.Data)
	maps.DeleteFunc(data, func(key, _ string) bool { return strings.HasPrefix(key, signaturePrefix) })
	others := len(data)
	for _, token := range kinds.Secrets.List(v, metav1.NamespaceSystem, labels.Everything()) {
		named, key := tokenName.FindStringSubmatch(token.Name), token.Data["token-secret"]
		if isToken(token) && named != nil && named[1] == string(token.Data["token-id"]) && len(key) > 0 &&
			string(token.Data["usage-bootstrap-signing"]) == "true" && !hasExpired(v, token) {
			data[signaturePrefix+named[1]] = sign(info.Data["kubeconfig"], named[1], key)
		}
	}
	if !maps.Equal(data, info.Data) {
		p.Add(kinds.ConfigMaps.Update(info, func(info *corev1.ConfigMap) { info.Data = data }))
	}
	p.Why = fmt.Sprintf("%d tokens are for signing", len(data)-others)
	return p
}

// sign returns a detached JSON Web Signature. kubeadm compares it as text with one of its own, so the header must be
// spelled exactly like this.
func sign(content, id string, key []byte) string {
	encode := base64.RawURLEncoding.EncodeToString
	header := encode([]byte(`{"alg":"HS256","kid":"` + id + `"}`))
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(header + "." + encode([]byte(content))))
	return header + ".." + encode(mac.Sum(nil))
}
