// Package images decides whether an image is pulled, and with which credentials.
package images

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/distribution/reference"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A Request is for the image of one container.
type Request struct {
	Container *corev1.Container
	Sandbox   *runtimeapi.PodSandboxConfig
	// Secrets returns the Pod's pull secrets. It is called only for a pull.
	Secrets func() []*corev1.Secret
	// Tell records an ordinary event.
	Tell func(reason, message string)
}

// Ensure returns the image once it is on the machine. Its errors are of the type lifecycle.Obstacle.
func Ensure(ctx context.Context, store cri.ImageManagerService, r Request) (*runtimeapi.Image, error) {
	name, policy := r.Container.Image, r.Container.ImagePullPolicy
	parsed, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: "InvalidImageName", Err: fmt.Errorf("cannot parse the image name %q: %w", name, err)}
	}
	spec := &runtimeapi.ImageSpec{Image: name, UserSpecifiedImage: name}
	if reference.IsNameOnly(parsed) {
		spec.Image += ":latest"
	}
	switch image, err := find(ctx, store, spec); {
	case err != nil:
		return nil, err
	case image != nil && policy != corev1.PullAlways:
		r.Tell("Pulled", fmt.Sprintf("Container image %q already present on machine", name))
		return image, nil
	case policy == corev1.PullNever:
		return nil, lifecycle.Obstacle{Reason: podstatus.ErrImageNeverPull, Err: fmt.Errorf("container image %q is not present with pull policy of Never", name)}
	}
	r.Tell("Pulling", fmt.Sprintf("Pulling image %q", name))
	began := time.Now()
	image, err := pull(ctx, store, spec, r.Sandbox, Credentials(r.Secrets(), parsed))
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: podstatus.ErrImagePull, Err: err}
	}
	r.Tell("Pulled", fmt.Sprintf("Successfully pulled image %q in %s. Image size: %d bytes.", name, time.Since(began).Round(time.Millisecond), image.Size))
	return image, nil
}

func find(ctx context.Context, store cri.ImageManagerService, spec *runtimeapi.ImageSpec) (*runtimeapi.Image, error) {
	found, err := store.ImageStatus(ctx, spec, false)
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: "ImageInspectError", Err: fmt.Errorf("cannot inspect the image %q: %w", spec.Image, err)}
	}
	return found.GetImage(), nil
}

// pull tries each of the credentials, or none if there are none, and returns the last refusal.
func pull(ctx context.Context, store cri.ImageManagerService, spec *runtimeapi.ImageSpec, sandbox *runtimeapi.PodSandboxConfig, credentials []*runtimeapi.AuthConfig) (_ *runtimeapi.Image, refusal error) {
	if len(credentials) == 0 {
		credentials = append(credentials, nil)
	}
	for _, credential := range credentials {
		id, err := store.PullImage(ctx, spec, credential, sandbox)
		if err != nil {
			refusal = errors.New(status.Convert(err).Message())
			continue
		}
		image, err := find(ctx, store, &runtimeapi.ImageSpec{Image: id})
		if err == nil && image == nil {
			err = errors.New("the image was removed just after its pull")
		}
		return image, err
	}
	return nil, refusal
}
