package images

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A login is an entry of Docker's configuration file.
type login struct {
	Username      string `json:"username"`
	Password      string `json:"password"`
	Auth          string `json:"auth"`
	IdentityToken string `json:"identitytoken"`
}

// Credentials returns those in the Secrets that are meant for an image, the most specific of each Secret first.
// No other registry gets to see them.
func Credentials(secrets []*corev1.Secret, image reference.Named) (credentials []*runtimeapi.AuthConfig) {
	for _, secret := range secrets {
		logins := loginsIn(secret)
		for _, registry := range slices.SortedFunc(maps.Keys(logins), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }) {
			if !covers(registry, image) {
				continue
			}
			l := logins[registry]
			if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(l.Auth, "=")); err == nil && l.Auth != "" {
				l.Username, l.Password, _ = strings.Cut(string(pair), ":")
			}
			credentials = append(credentials, &runtimeapi.AuthConfig{Username: l.Username, Password: l.Password, IdentityToken: l.IdentityToken})
		}
	}
	return credentials
}

// loginsIn finds none in a Secret of another type or form. The pull then says that it lacks credentials.
func loginsIn(secret *corev1.Secret) map[string]login {
	var file struct {
		Auths map[string]login `json:"auths"`
	}
	if secret.Type == corev1.SecretTypeDockercfg {
		_ = json.Unmarshal(secret.Data[corev1.DockerConfigKey], &file.Auths)
	} else {
		_ = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &file)
	}
	return file.Auths
}

// covers matches an image against [SCHEME://]HOST[:PORT][/PATH], in which * stands for a part of the host's name.
func covers(registry string, image reference.Named) bool {
	if _, rest, hasScheme := strings.Cut(registry, "://"); hasScheme {
		registry = rest
	}
	host, prefix, _ := strings.Cut(registry+"/", "/")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	prefix = strings.Trim(strings.TrimPrefix(strings.TrimPrefix(prefix, "v1/"), "v2/"), "/")
	asPath := strings.NewReplacer(".", "/", ":", "/:").Replace // so that a * stops at a dot, and at the port
	sameHost, _ := path.Match(asPath(host), asPath(reference.Domain(image)))
	return sameHost && (prefix == "" || strings.HasPrefix(reference.Path(image)+"/", prefix+"/"))
}
