//go:build linux

package cri

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestATokenIsRenewedLongBeforeItExpires(t *testing.T) {
	options := clustertest.Options{Controllers: []string{"serviceaccount"}}
	clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: a, containers: [{name: c, image: i}]}}`)
		s := newSources(c.As("system:node:a", "system:nodes"), func() {})
		defer s.close()
		token := func() string {
			source := &corev1.ServiceAccountTokenProjection{ExpirationSeconds: new(int64(600))}
			token, err := s.of(t.Context(), clustertest.Get[*corev1.Pod](c, "p")).Token(source)
			if err != nil {
				t.Fatal(err)
			}
			return token
		}
		first := token()
		c.Advance(7 * time.Minute)
		if s.tokenIsDue() || token() != first {
			t.Error("it is renewed after 7 of its 10 minutes")
		}
		c.Advance(70 * time.Second)
		if !s.tokenIsDue() || token() == first || s.tokenIsDue() {
			t.Error("it is not renewed after 8 of its 10 minutes")
		}
	})
}
