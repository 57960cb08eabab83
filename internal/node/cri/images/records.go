package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// mostGrants bounds the record of an image. A Pod whose grant was dropped only has to ask the registry again.
const mostGrants = 100

// records say which of the runtime's images are private, that is, were pulled with a Secret. Any Pod may use the others.
type records struct {
	// Private has, by an image's ID and then by repository, the credentials that the registry has accepted.
	Private map[string]map[string][]grant `json:"private"`
	// Pulls are those with a Secret that are under way. Each is on disk before it begins, since the runtime has the
	// image before the agent hears of it.
	Pulls []intent `json:"pulls,omitempty"`
}

// A grant admits the same credentials in any Secret, and the same Secret with any credentials, so that they can be rotated.
type grant struct {
	Secret types.UID `json:"secret"`
	Hash   string    `json:"hash"`
}

type intent struct {
	Image      string `json:"image"`
	Repository string `json:"repository"`
	// Open is the ID that the name had before, if any Pod could use that. A pull does not make such an image private.
	Open string `json:"open,omitempty"`
}

func readRecords(path string) (records, error) {
	r := records{}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("cannot read which images are private (%w): remove those from the runtime, and then %s", err, path)
	}
	if r.Private == nil {
		r.Private = map[string]map[string][]grant{}
	}
	return r, nil
}

func (r *records) write(path string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'))
}

// repositories returns those under which the runtime has an image.
func repositories(image *runtimeapi.Image) (names []string) {
	for _, name := range slices.Concat(image.RepoTags, image.RepoDigests) {
		if parsed, err := reference.ParseNormalizedNamed(name); err == nil {
			names = append(names, parsed.Name())
		}
	}
	return names
}

// isPrivate reports whether a Pod needs credentials to use an image that it has named by the repository.
func (r *records) isPrivate(image *runtimeapi.Image, repository string) bool {
	names := repositories(image)
	// A runtime also finds an image by its ID, or by the start of that.
	byID := !slices.Contains(names, repository)
	if _, private := r.Private[image.Id][repository]; private || byID && len(r.Private[image.Id]) > 0 {
		return true
	}
	return slices.ContainsFunc(r.Pulls, func(pull intent) bool {
		return pull.Open != image.Id && (pull.Repository == repository || byID && slices.Contains(names, pull.Repository))
	})
}

func (r *records) admits(id, repository string, credentials []Credential) bool {
	return slices.ContainsFunc(r.Private[id][repository], func(g grant) bool {
		return slices.ContainsFunc(credentials, func(c Credential) bool { return g.Secret == c.secret || g.Hash == c.grant().Hash })
	})
}

// makePrivate records what a pull has left, with the credentials that it took if those are known.
func (r *records) makePrivate(pull intent, image *runtimeapi.Image, accepted ...grant) {
	if image == nil || image.Id == pull.Open {
		return
	}
	if r.Private[image.Id] == nil {
		r.Private[image.Id] = map[string][]grant{}
	}
	names := []string{pull.Repository}
	if known := repositories(image); !slices.Contains(known, pull.Repository) { // CRI-O can find a short name in any registry
		names = append(names, known...)
	}
	for _, name := range names {
		grants := slices.DeleteFunc(r.Private[image.Id][name], func(g grant) bool { return slices.Contains(accepted, g) })
		grants = append(grants, accepted...)
		r.Private[image.Id][name] = grants[max(len(grants)-mostGrants, 0):]
	}
}

// makePublic reports whether that is a change.
func (r *records) makePublic(id, repository string) bool {
	_, was := r.Private[id][repository]
	if delete(r.Private[id], repository); len(r.Private[id]) == 0 {
		delete(r.Private, id)
	}
	return was
}

// end removes one pull of those that are alike.
func (r *records) end(pull intent) {
	if i := slices.Index(r.Pulls, pull); i >= 0 {
		r.Pulls = slices.Delete(r.Pulls, i, i+1)
	}
}

// reconcile ends the pulls that the last agent did not see the end of, and forgets the images that are gone.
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
		_ = s.records.write(s.path) // otherwise the next agent does all this again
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
		if image == nil || slices.ContainsFunc(repositories(image), func(name string) bool { return !s.records.isPrivate(image, name) }) {
			continue
		}
		if err := s.runtime.RemoveImage(ctx, spec); err != nil {
			return fmt.Errorf("cannot remove the private image %s: %w", id, err)
		}
	}
	return nil
}
