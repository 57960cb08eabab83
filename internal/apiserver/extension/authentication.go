package extension

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/base/pki"
)

const authenticationName = "extension-apiserver-authentication"

// publishAuthentication keeps the ConfigMap from which aggregated servers learn whose headers to trust.
func (a *API) publishAuthentication(ctx context.Context) error {
	proxy, err := a.config.FrontProxy()
	if err != nil {
		return err
	}
	data := map[string]string{
		"client-ca-file":                     string(a.config.ClientCAPEM),
		"requestheader-client-ca-file":       string(proxy.AuthorityPEM),
		"requestheader-allowed-names":        `["` + pki.FrontProxyUser + `"]`,
		"requestheader-username-headers":     `["X-Remote-User"]`,
		"requestheader-uid-headers":          `["X-Remote-Uid"]`,
		"requestheader-group-headers":        `["X-Remote-Group"]`,
		"requestheader-extra-headers-prefix": `["X-Remote-Extra-"]`,
	}
	published, found := registry.Get[*corev1.ConfigMap](a.config.Env.Cache, metav1.NamespaceSystem, authenticationName)
	if !found {
		return ignoreLostRace(a.config.ConfigMaps.Ensure(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: authenticationName}, Data: data,
		}))
	}
	if maps.Equal(published.Data, data) {
		return nil
	}
	_, err = a.config.ConfigMaps.Edit(request.WithNamespace(ctx, metav1.NamespaceSystem), authenticationName, nil, nil,
		func(stored *corev1.ConfigMap) error {
			stored.Data = data
			return nil
		})
	return ignoreLostRace(err)
}
