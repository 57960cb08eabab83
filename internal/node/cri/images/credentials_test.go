package images

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

func TestARegistrySeesOnlyItsOwnCredentials(t *testing.T) {
	secrets := []*corev1.Secret{
		{Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths": {
			"https://index.docker.io/v1/": {"auth": "aHViOnB3"}, "example.com": {"username": "site"},
		  "example.com/team": {"username": "team"},
			"*.example.com": {"username": "any"}, "example.com:5000": {"username": "port"}}}`)}},
		{
			Type: corev1.SecretTypeDockercfg,
			Data: map[string][]byte{corev1.DockerConfigKey: []byte(`{"example.org": {"username": "old"}}`)},
		},
		{Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte("not JSON")}},
	}
	for image, want := range map[string]string{
		"nginx":                     "hub",
		"example.com/team/app":      "team site",
		"example.com/teammate/app":  "site",
		"eu.example.com/app":        "any",
		"example.com:5000/app":      "port",
		"example.org/app":           "old",
		"a.b.example.com/app":       "",
		"example.com.evil.test/app": "",
		"eu.example.com:5000/app":   "",
		"evil.test/example.com/app": "",
	} {
		parsed, err := reference.ParseNormalizedNamed(image)
		if err != nil {
			t.Fatal(err)
		}
		var users []string
		for _, credential := range Credentials(secrets, parsed) {
			users = append(users, credential.Username)
		}
		if got := strings.Join(users, " "); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}

// containerd compares the host of ServerAddress with the one that it dials, and prefers a user name to a token.
func TestCredentialsAreInTheFormThatContainerdHonours(t *testing.T) {
	secrets := []*corev1.Secret{{Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(`{"auths": {
		"https://index.docker.io/v1/": {"username": "hub", "password": "pw"},
	  "*.example.com:5000": {"username": "any", "password": "pw"},
		"token.test": {"auth": "bm9ib2R5Og==", "identitytoken": "t"}, "both.test": {"username": "u",
	  "password": "pw", "identitytoken": "t"}}}`)}}}
	for image, want := range map[string]string{
		"nginx":                        "https://registry-1.docker.io hub:pw:",
		"registry-1.docker.io/org/app": "https://registry-1.docker.io hub:pw:",
		"eu.example.com:5000/app":      "https://eu.example.com:5000 any:pw:",
		"token.test/app":               "https://token.test ::t",
		"both.test/app":                "https://both.test ::t, https://both.test u:pw:",
	} {
		parsed, err := reference.ParseNormalizedNamed(image)
		must(t, err)
		var tries []string
		for _, c := range Credentials(secrets, parsed) {
			tries = append(tries, c.ServerAddress+" "+c.Username+":"+c.Password+":"+c.IdentityToken)
		}
		if got := strings.Join(tries, ", "); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
