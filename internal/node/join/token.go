package join

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"k8s.io/cluster-bootstrap/util/secrets"

	"github.com/setpoint/setpoint/internal/api/identities"
)

// NewToken creates a bootstrap token with which machines can join as nodes. It also deletes the earlier such tokens
// that have expired.
func NewToken(ctx context.Context, client corev1client.CoreV1Interface, lifetime time.Duration) (string, error) {
	token, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return "", err
	}
	id, key, _ := strings.Cut(token, ".")
	stored := client.Secrets(metav1.NamespaceSystem)
	if _, err := stored.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id)},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenIDKey:               id,
			bootstrapapi.BootstrapTokenSecretKey:           key,
			bootstrapapi.BootstrapTokenExpirationKey:       time.Now().Add(lifetime).UTC().Format(time.RFC3339),
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
			bootstrapapi.BootstrapTokenExtraGroupsKey:      identities.JoiningNodes,
		},
	}, metav1.CreateOptions{}); err != nil {
		return "", fmt.Errorf("cannot store the token: %w", err)
	}
	deleteExpired(ctx, stored)
	return token, nil
}

// deleteExpired ignores errors, because an expired token that stays authenticates nobody.
func deleteExpired(ctx context.Context, stored corev1client.SecretInterface) {
	tokens, err := stored.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return
	}
	for _, token := range tokens.Items {
		if secrets.GetData(&token, bootstrapapi.BootstrapTokenExtraGroupsKey) == identities.JoiningNodes &&
			secrets.HasExpired(&token, time.Now()) {
			_ = stored.Delete(ctx, token.Name, *metav1.NewRVDeletionPrecondition(token.ResourceVersion))
		}
	}
}

// Kubeconfig returns the bootstrap kubeconfig for a joining machine, with the server's URL, its CA and a token.
func Kubeconfig(server string, authority []byte, token string) ([]byte, error) {
	const name = "join"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}
