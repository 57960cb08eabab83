// Package images decides whether an image is pulled, with which credentials, and which Pods may use it afterwards.
package images

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/distribution/reference"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A Store is the runtime's images, which all namespaces share. To a Pod without the credentials for a private one,
// that image is not there: the registry decides.
type Store struct {
	runtime cri.ImageManagerService
	path    string

	mu      sync.Mutex // guards records and their file, and is not held during a pull
	records records
}

// Open reads the records of private images, from a file that need not exist.
func Open(ctx context.Context, runtime cri.ImageManagerService, path string) (_ *Store, err error) {
	s := &Store{runtime: runtime, path: path}
	if s.records, err = readRecords(path); err != nil {
		return nil, err
	}
	return s, s.reconcile(ctx)
}

// A Request is for the image of one container.
type Request struct {
	Container *corev1.Container
	Sandbox   *runtimeapi.PodSandboxConfig
	// Secrets returns the Pod's pull secrets. It is called only for a pull or a private image.
	Secrets func() []*corev1.Secret
	// Tell records an ordinary event.
	Tell func(reason, message string)
}

// Ensure returns the image once it is on the machine and the Pod may use it. Its errors are of the type lifecycle.Obstacle.
func (s *Store) Ensure(ctx context.Context, r Request) (*runtimeapi.Image, error) {
	name, policy := r.Container.Image, r.Container.ImagePullPolicy
	parsed, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: "InvalidImageName", Err: fmt.Errorf("cannot parse the image name %q: %w", name, err)}
	}
	spec := &runtimeapi.ImageSpec{Image: name, UserSpecifiedImage: name}
	if reference.IsNameOnly(parsed) {
		spec.Image += ":latest"
	}
	image, err := s.find(ctx, spec)
	if err != nil {
		return nil, err
	}
	credentials := sync.OnceValue(func() []Credential { return Credentials(r.Secrets(), parsed) })
	pull := intent{Image: spec.Image, Repository: parsed.Name()}
	if image != nil && !s.isPrivate(image, pull.Repository) {
		pull.Open = image.Id
	}
	switch {
	case image != nil && policy != corev1.PullAlways && (pull.Open != "" || s.admits(image, pull.Repository, credentials())):
		r.Tell("Pulled", fmt.Sprintf("Container image %q already present on machine", name))
		return image, nil
	case policy == corev1.PullNever:
		return nil, lifecycle.Obstacle{Reason: podstatus.ErrImageNeverPull, Err: fmt.Errorf("container image %q is not present with pull policy of Never", name)}
	}
	r.Tell("Pulling", fmt.Sprintf("Pulling image %q", name))
	began := time.Now()
	if len(credentials()) == 0 {
		image, err = s.pullPublic(ctx, spec, r.Sandbox, pull.Repository)
	} else {
		image, err = s.pullPrivate(ctx, spec, r.Sandbox, pull, credentials())
	}
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: podstatus.ErrImagePull, Err: errors.New(status.Convert(err).Message())}
	}
	r.Tell("Pulled", fmt.Sprintf("Successfully pulled image %q in %s. Image size: %d bytes.", name, time.Since(began).Round(time.Millisecond), image.Size))
	return image, nil
}

func (s *Store) isPrivate(image *runtimeapi.Image, repository string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.isPrivate(image, repository)
}

func (s *Store) admits(image *runtimeapi.Image, repository string, credentials []Credential) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.admits(image.Id, repository, credentials)
}

func (s *Store) find(ctx context.Context, spec *runtimeapi.ImageSpec) (*runtimeapi.Image, error) {
	found, err := s.runtime.ImageStatus(ctx, spec, false)
	if err != nil {
		return nil, lifecycle.Obstacle{Reason: "ImageInspectError", Err: fmt.Errorf("cannot inspect the image %q: %w", spec.Image, err)}
	}
	return found.GetImage(), nil
}

func (s *Store) pulled(ctx context.Context, id string) (*runtimeapi.Image, error) {
	image, err := s.find(ctx, &runtimeapi.ImageSpec{Image: id})
	if err == nil && image == nil {
		err = errors.New("the image was removed just after its pull")
	}
	return image, err
}

// pullPublic also opens to all Pods an image that was pulled with a Secret, and turns out to need none.
func (s *Store) pullPublic(ctx context.Context, spec *runtimeapi.ImageSpec, sandbox *runtimeapi.PodSandboxConfig, repository string) (*runtimeapi.Image, error) {
	id, err := s.runtime.PullImage(ctx, spec, nil, sandbox)
	if err != nil {
		return nil, err
	}
	image, err := s.pulled(ctx, id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records.makePublic(image.Id, repository) {
		_ = s.records.write(s.path) // otherwise the next agent asks the registry again
	}
	return image, nil
}

// pullPrivate tries each of the credentials, and returns the last refusal.
func (s *Store) pullPrivate(ctx context.Context, spec *runtimeapi.ImageSpec, sandbox *runtimeapi.PodSandboxConfig, pull intent, credentials []Credential) (_ *runtimeapi.Image, refusal error) {
	if err := s.begin(pull); err != nil {
		return nil, err
	}
	for _, credential := range credentials {
		id, err := s.runtime.PullImage(ctx, spec, credential.AuthConfig, sandbox)
		if err == nil {
			// If this fails the pull stays on record, and keeps the image private.
			image, err := s.pulled(context.WithoutCancel(ctx), id)
			if err == nil {
				s.end(pull, image, credential.grant())
			}
			return image, err
		}
		if refusal = err; ctx.Err() != nil || status.Code(err) == codes.Unavailable {
			// The runtime may have finished, and only its answer was lost.
			if image, err := s.find(context.WithoutCancel(ctx), spec); err == nil {
				s.end(pull, image)
			}
			return nil, refusal
		}
	}
	s.end(pull, nil)
	return nil, refusal
}

func (s *Store) begin(pull intent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.Pulls = append(s.records.Pulls, pull)
	err := s.records.write(s.path)
	if err != nil {
		s.records.end(pull)
	}
	return err
}

// end takes nil for a pull that has brought no image.
func (s *Store) end(pull intent, image *runtimeapi.Image, accepted ...grant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.makePrivate(pull, image, accepted...)
	s.records.end(pull)
	_ = s.records.write(s.path) // otherwise the next agent finds the pull on record, and keeps the image private
}
