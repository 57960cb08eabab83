// Package controllertest holds the fixtures and assertions that the tests of several built-in controllers share. It
// builds on package clustertest.
package controllertest

import (
	"fmt"
	"slices"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// Want ends the test unless got equals want.
func Want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// WantSettled waits until the cluster has settled, and compares what describe returns with want.
func WantSettled(t *testing.T, c *clustertest.Cluster, describe func() []string, want ...string) {
	t.Helper()
	c.Settle()
	if got := describe(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// NameIfExists returns name as a list of one if such an object exists, and nil otherwise.
func NameIfExists[T control.Object](c *clustertest.Cluster, name string) []string {
	if _, found := clustertest.Find[T](c, name); found {
		return []string{name}
	}
	return nil
}

// WantCaller checks as which user and groups the API server authenticates a client, or that it is "nobody".
func WantCaller(t *testing.T, config *rest.Config, want string) {
	t.Helper()
	review, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(t.Context(),
		&authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	got := "nobody"
	if err == nil {
		got = fmt.Sprint(review.Status.UserInfo.Username, review.Status.UserInfo.Groups)
	} else if !apierrors.IsUnauthorized(err) {
		t.Fatal(err)
	}
	if got != want {
		t.Errorf("the caller is %s, want %s", got, want)
	}
}

// WantExists ends the test unless the existence of an object is as wanted.
func WantExists[T control.Object](t *testing.T, c *clustertest.Cluster, name string, want bool) {
	t.Helper()
	if obj, found := clustertest.Find[T](c, name); found != want {
		t.Fatalf("%T %s exists: %v, want %v\n%v", obj, name, found, want, obj)
	}
}
