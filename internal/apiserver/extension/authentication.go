package extension

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/base/pki"
)

const authenticationName = "extension-apiserver-authentication"

// publishAuthentication keeps the ConfigMap from which aggregated servers learn whose headers to trust.
func (a *API) publishAuthentication(ctx context.Context, backOff *registry.RepairBackOff) (time.Duration, error) {
	proxy, err := a.config.FrontProxy()
	if err != nil {
		return registry.Never, err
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
	if found && maps.Equal(published.Data, withAdditions(data, published.Data)) {
		return registry.Never, nil
	}
	if wait := backOff.Wait(); wait > 0 {
		return wait, nil
	}
	if !found {
		return registry.Never, ignoreLostRace(a.config.ConfigMaps.Ensure(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: authenticationName}, Data: data,
		}))
	}
	_, err = a.config.ConfigMaps.Edit(request.WithNamespace(ctx, metav1.NamespaceSystem), authenticationName, nil, nil,
		func(stored *corev1.ConfigMap) error {
			stored.Data = withAdditions(data, stored.Data)
			return nil
		})
	return registry.Never, ignoreLostRace(err)
}

// withAdditions returns the server's own data, and before it the authorities and names that others have published. That
// is how an authority is rotated, and how servers with different ones share a cluster.
func withAdditions(own, published map[string]string) map[string]string {
	all := map[string]string{}
	for key, value := range own {
		if strings.HasSuffix(key, "-ca-file") {
			all[key] = joinAuthorities(published[key], value)
		} else {
			all[key] = joinNames(published[key], value)
		}
	}
	return all
}

// expiryTolerance allows for the clocks of others being behind.
const expiryTolerance = 5 * time.Minute

// joinAuthorities drops what is no certificate, is there twice, or has expired and is not the server's own.
func joinAuthorities(published, own string) string {
	ours, _ := cert.ParseCertsPEM([]byte(own))
	var all []*x509.Certificate
	for block, rest := pem.Decode([]byte(published + "\n" + own)); block != nil; block, rest = pem.Decode(rest) {
		authority, err := x509.ParseCertificate(block.Bytes)
		if err != nil || slices.ContainsFunc(all, authority.Equal) {
			continue
		}
		if time.Since(authority.NotAfter) < expiryTolerance || slices.ContainsFunc(ours, authority.Equal) {
			all = append(all, authority)
		}
	}
	return string(pki.EncodeCertificates(all...))
}

// joinNames joins two JSON lists. A published text that is none counts as empty.
func joinNames(published, own string) string {
	all := []string{}
	for _, list := range []string{published, own} {
		var names []string
		if json.Unmarshal([]byte(list), &names) != nil {
			continue
		}
		for _, name := range names {
			if !slices.Contains(all, name) {
				all = append(all, name)
			}
		}
	}
	text, _ := json.Marshal(all) // strings always encode
	return string(text)
}
