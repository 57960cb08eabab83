// Package images pulls container images. It applies the pull policy, chooses the credentials, and keeps Pods from using
// a private image that another Pod has pulled.
package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/distribution/reference"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A Store guards the runtime's images, which all namespaces share. A Pod without known credentials for a private image
// is treated as if the image were absent, so that it has to pull and the registry decides.
//
// It is safe for concurrent use. A pull with credentials is recorded on disk before it starts, so its image counts as
// private from the moment that the runtime has it, even after a crash.
type Store struct {
	runtime cri.ImageManagerService
	path    string

	mu      sync.Mutex // guards records and their file, and is not held during a pull
	records records
}

// Open returns a Store that keeps its records of private images in the file at path, which need not exist.
func Open(ctx context.Context, runtime cri.ImageManagerService, path string) (_ *Store, err error) {
	s := &Store{runtime: runtime, path: path}
	if s.records, err = readRecords(path); err != nil {
		return nil, err
	}
	return s, s.reconcile(ctx)
}

// A Request asks for the image of one container.
type Request struct {
	Container *corev1.Container
	Sandbox   *runtimeapi.PodSandboxConfig
	// Secrets returns the Pod's pull secrets. It is called only for a pull or a private image.
	Secrets func() []*corev1.Secret
	// RecordEvent records an Event of type Normal.
	RecordEvent func(reason, message string)
}

// Ensure returns the image once it is on the machine and the Pod may use it. Its errors have the type
// lifecycle.WaitingError.
func (s *Store) Ensure(ctx context.Context, r Request) (*runtimeapi.Image, error) {
	name, policy := r.Container.Image, r.Container.ImagePullPolicy
	parsed, err := admit.ParseImage(name)
	if err != nil {
		return nil, lifecycle.WaitingError{Reason: podstatus.InvalidImageName, Err: err}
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
	pull := pullIntent{Image: spec.Image, Repository: parsed.Name()}
	if image != nil && !s.isPrivate(image, pull.Repository) {
		pull.PublicID = image.Id
	}
	switch {
	case image != nil && policy != corev1.PullAlways &&
		(pull.PublicID != "" || s.allows(image, pull.Repository, credentials())):
		r.RecordEvent("Pulled", fmt.Sprintf("Container image %q already present on machine", name))
		return image, nil
	case policy == corev1.PullNever:
		return nil, lifecycle.WaitingError{
			Reason: podstatus.ErrImageNeverPull,
			Err:    fmt.Errorf("container image %q is not present with pull policy of Never", name),
		}
	}
	r.RecordEvent("Pulling", fmt.Sprintf("Pulling image %q", name))
	began := time.Now()
	if len(credentials()) == 0 {
		image, err = s.pullPublic(ctx, spec, r.Sandbox, pull.Repository)
	} else {
		image, err = s.pullPrivate(ctx, spec, r.Sandbox, pull, credentials())
	}
	if err != nil {
		return nil, lifecycle.WaitingError{Reason: podstatus.ErrImagePull, Err: errors.New(status.Convert(err).Message())}
	}
	r.RecordEvent("Pulled", fmt.Sprintf("Successfully pulled image %q in %s. Image size: %d bytes.", name,
		time.Since(began).Round(time.Millisecond), image.Size))
	return image, nil
}

func (s *Store) isPrivate(image *runtimeapi.Image, repository string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.isPrivate(image, repository)
}

func (s *Store) allows(image *runtimeapi.Image, repository string, credentials []Credential) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records.allows(image.Id, repository, credentials)
}

func (s *Store) find(ctx context.Context, spec *runtimeapi.ImageSpec) (*runtimeapi.Image, error) {
	found, err := s.runtime.ImageStatus(ctx, spec, false)
	if err != nil {
		return nil, lifecycle.WaitingError{
			Reason: "ImageInspectError", Err: fmt.Errorf("cannot inspect the image %q: %w", spec.Image, err),
		}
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

// pullPublic pulls without credentials. If the image was recorded as private, success proves that it is not, and the
// record is dropped.
func (s *Store) pullPublic(
	ctx context.Context, spec *runtimeapi.ImageSpec, sandbox *runtimeapi.PodSandboxConfig, repository string,
) (*runtimeapi.Image, error) {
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
		_ = s.records.write(s.path) // after a failure, the next agent only asks the registry again
	}
	return image, nil
}

// pullPrivate tries each of the credentials in turn. If none works, it returns the last error.
func (s *Store) pullPrivate(
	ctx context.Context, spec *runtimeapi.ImageSpec, sandbox *runtimeapi.PodSandboxConfig, pull pullIntent,
	credentials []Credential,
) (_ *runtimeapi.Image, lastErr error) {
	if err := s.beginPull(pull); err != nil {
		return nil, err
	}
	for _, credential := range credentials {
		id, err := s.runtime.PullImage(ctx, spec, credential.AuthConfig, sandbox)
		if err == nil {
			// If this fails the pull stays on record, and keeps the image private.
			image, err := s.pulled(context.WithoutCancel(ctx), id)
			if err == nil {
				s.endPull(pull, image, credential.accepted())
			}
			return image, err
		}
		lastErr = err
		if ctx.Err() != nil || status.Code(err) == codes.Unavailable {
			// The runtime may have finished, and only its answer was lost.
			if image, err := s.find(context.WithoutCancel(ctx), spec); err == nil {
				s.endPull(pull, image)
			}
			return nil, lastErr
		}
	}
	s.endPull(pull, nil)
	return nil, lastErr
}

func (s *Store) beginPull(pull pullIntent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.Pulls = append(s.records.Pulls, pull)
	err := s.records.write(s.path)
	if err != nil {
		s.records.endPull(pull)
	}
	return err
}

// endPull records the result of a pull. The image is nil if the pull has failed.
func (s *Store) endPull(pull pullIntent, image *runtimeapi.Image, accepted ...acceptedCredential) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.makePrivate(pull, image, accepted...)
	s.records.endPull(pull)
	// If this fails, the next agent finds the pull still on record, and keeps the image private.
	_ = s.records.write(s.path)
}

// reconcile resolves the pulls that were in progress when the last agent stopped, and drops the records of images that
// are gone. It runs before the Store is shared, and so takes no lock.
func (s *Store) reconcile(ctx context.Context) error {
	for _, pull := range s.records.Pulls {
		image, err := s.find(ctx, &runtimeapi.ImageSpec{Image: pull.Image})
		if err != nil {
			return err
		}
		s.records.makePrivate(pull, image)
	}
	changed := len(s.records.Pulls) > 0
	s.records.Pulls = nil
	for id := range s.records.Private {
		image, err := s.find(ctx, &runtimeapi.ImageSpec{Image: id})
		if err != nil {
			return err
		} else if image == nil {
			delete(s.records.Private, id)
			changed = true
		}
	}
	if changed {
		_ = s.records.write(s.path) // after a failure, the next agent repeats this
	}
	return nil
}

// RemovePrivate removes the images that only a Secret gives access to. Without their records, any Pod could use them.
func (s *Store) RemovePrivate(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.records.Private {
		spec := &runtimeapi.ImageSpec{Image: id}
		image, err := s.find(ctx, spec)
		if err != nil {
			return err
		}
		if image == nil ||
			slices.ContainsFunc(repositories(image), func(name string) bool { return !s.records.isPrivate(image, name) }) {
			continue
		}
		if err := s.runtime.RemoveImage(ctx, spec); err != nil {
			return fmt.Errorf("cannot remove the private image %s: %w", id, err)
		}
	}
	return nil
}
