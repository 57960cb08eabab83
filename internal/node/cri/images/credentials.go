package images

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A login is an entry of Docker's configuration file.
type login struct {
	Username      string `json:"username"`
	Password      string `json:"password"`
	Auth          string `json:"auth"`
	IdentityToken string `json:"identitytoken"`
}

// A Credential is one login to try at a registry, with the Secret that it came from.
type Credential struct {
	*runtimeapi.AuthConfig
	secret types.UID
}

func (c Credential) accepted() acceptedCredential {
	return acceptedCredential{
		c.secret, fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", c.Username, c.Password, c.IdentityToken))),
	}
}

// Credentials returns the logins in the Secrets that match an image, and within each Secret the most specific first.
// Logins for other registries are never sent.
func Credentials(secrets []*corev1.Secret, image reference.Named) (credentials []Credential) {
	// containerd sends credentials to every mirror that asks, unless ServerAddress is a URL with the registry's host.
	server := "https://" + canonicalHost(reference.Domain(image))
	for _, secret := range secrets {
		logins := loginsIn(secret)
		for _, registry := range slices.SortedFunc(maps.Keys(logins), func(a, b string) int {
			return cmp.Or(len(b)-len(a), strings.Compare(a, b))
		}) {
			if !matchesImage(registry, image) {
				continue
			}
			l := logins[registry]
			if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(l.Auth, "=")); err == nil && l.Auth != "" {
				l.Username, l.Password, _ = strings.Cut(string(pair), ":")
			}
			// containerd ignores a token beside a user name, and docker login writes both.
			if l.IdentityToken != "" {
				credentials = append(credentials, Credential{
					&runtimeapi.AuthConfig{ServerAddress: server, IdentityToken: l.IdentityToken}, secret.UID,
				})
			}
			if l.IdentityToken == "" || l.Password != "" {
				credentials = append(credentials, Credential{
					&runtimeapi.AuthConfig{ServerAddress: server, Username: l.Username, Password: l.Password}, secret.UID,
				})
			}
		}
	}
	return credentials
}

// loginsIn parses a pull Secret. It finds no logins in a malformed one, and the pull then fails for lack of
// credentials.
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

// canonicalHost maps the three names of Docker Hub to the one that serves its images.
func canonicalHost(host string) string {
	if host == "docker.io" || host == "index.docker.io" {
		return "registry-1.docker.io"
	}
	return host
}

// matchesImage reports whether an image matches [SCHEME://]HOST[:PORT][/PATH], in which * stands for one label of the
// host name.
func matchesImage(registry string, image reference.Named) bool {
	if _, rest, hasScheme := strings.Cut(registry, "://"); hasScheme {
		registry = rest
	}
	host, prefix, _ := strings.Cut(registry+"/", "/")
	prefix = strings.Trim(strings.TrimPrefix(strings.TrimPrefix(prefix, "v1/"), "v2/"), "/")
	asPath := strings.NewReplacer(".", "/", ":", "/:").Replace // so that a * stops at a dot, and at the port
	domain := reference.Domain(image)
	sameHost, _ := path.Match(asPath(host), asPath(domain))
	sameHost = sameHost || canonicalHost(host) == canonicalHost(domain)
	return sameHost && (prefix == "" || strings.HasPrefix(reference.Path(image)+"/", prefix+"/"))
}
