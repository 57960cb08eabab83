package core

import (
	"cmp"
	"crypto/tls"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var secrets = &registry.Kind[*corev1.Secret]{
	Resource: "secrets",
	Default:  defaultSecret,
	Validate: check.Rules(validateSecret),
	ValidateUpdate: check.UpdateRules(func(at check.Field, secret, old *corev1.Secret) {
		check.Immutable(at.Child("type"), secret.Type, old.Type)
		if ptr.Deref(old.Immutable, false) {
			at.Child("immutable").ForbidIf(!ptr.Deref(secret.Immutable, false), frozen)
			at.Child("data").ForbidIf(!same(secret.Data, old.Data), frozen)
		}
	}),
	Warn:   warnOfKeyPair,
	Fields: map[string]func(*corev1.Secret) string{"type": secretType},
	Columns: []registry.Column[*corev1.Secret]{
		registry.Text("Type", "What the Secret is for.", secretType),
		registry.Number(
			"Data", "How many keys it has.", func(secret *corev1.Secret) int { return len(secret.Data) }).Typed("string"),
		registry.Age[*corev1.Secret](),
	},
}

func secretType(secret *corev1.Secret) string { return string(secret.Type) }

// defaultSecret also moves stringData, which is never stored, into data.
func defaultSecret(secret *corev1.Secret) {
	secret.Type = cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	for key, value := range secret.StringData {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}

func validateSecret(at check.Field, secret *corev1.Secret) {
	data := at.Child("data")
	data.MaxBytes(validateKeys(data, secret.Data), corev1.MaxSecretSize)
	has := func(key string) bool {
		_, found := secret.Data[key]
		return found
	}
	needJSON := func(key string) {
		// The decoder's error may quote the secret, so it is left out.
		if at := data.Key(key); at.Require(has(key)) {
			at.Must(json.Unmarshal(secret.Data[key], &map[string]json.RawMessage{}) == nil,
				"<secret contents redacted>", "must be a JSON object")
		}
	}
	switch secret.Type {
	case corev1.SecretTypeServiceAccountToken:
		at.Child("metadata", "annotations").Key(corev1.ServiceAccountNameKey).Need(
			secret.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		needJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		needJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		either := has(corev1.BasicAuthUsernameKey) || has(corev1.BasicAuthPasswordKey)
		data.Key(corev1.BasicAuthUsernameKey).Require(either)
		data.Key(corev1.BasicAuthPasswordKey).Require(either)
	case corev1.SecretTypeSSHAuth:
		data.Key(corev1.SSHAuthPrivateKey).Require(len(secret.Data[corev1.SSHAuthPrivateKey]) > 0)
	case corev1.SecretTypeTLS:
		data.Key(corev1.TLSCertKey).Require(has(corev1.TLSCertKey))
		data.Key(corev1.TLSPrivateKeyKey).Require(has(corev1.TLSPrivateKeyKey))
	}
}

func warnOfKeyPair(secret *corev1.Secret, _ features.Set) []string {
	if secret.Type != corev1.SecretTypeTLS {
		return nil
	}
	if _, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err != nil {
		return []string{err.Error()}
	}
	return nil
}
