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
			"https://index.docker.io/v1/": {"auth": "aHViOnB3"}, "example.com": {"username": "site"}, "example.com/team": {"username": "team"},
			"*.example.com": {"username": "any"}, "example.com:5000": {"username": "port"}}}`)}},
		{Type: corev1.SecretTypeDockercfg, Data: map[string][]byte{corev1.DockerConfigKey: []byte(`{"example.org": {"username": "old"}}`)}},
		{Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte("not JSON")}},
	}
	for image, want := range map[string]string{
		"nginx": "hub", "example.com/team/app": "team site", "example.com/teammate/app": "site", "eu.example.com/app": "any", "example.com:5000/app": "port",
		"example.org/app": "old", "a.b.example.com/app": "", "example.com.evil.test/app": "", "eu.example.com:5000/app": "", "evil.test/example.com/app": "",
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
