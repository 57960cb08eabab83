package images

import (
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

// maxCredentials bounds the record of an image. A Pod whose credential was dropped only has to ask the registry again.
const maxCredentials = 100

// records say which of the runtime's images are private, that is, were pulled with a Secret. Any Pod may use the others.
type records struct {
	// Private has, by an image's ID and then by repository, the credentials that the registry has accepted.
	Private map[string]map[string][]acceptedCredential `json:"private"`
	// Pulls are the pulls with credentials that are in progress. Each is on disk before it starts, because the runtime
	// has the image before the agent learns of it.
	Pulls []pullIntent `json:"pulls,omitempty"`
}

// An acceptedCredential is one with which a pull has succeeded. It matches the same login in any Secret, and any login
// in the same Secret, so that passwords can be rotated.
type acceptedCredential struct {
	Secret types.UID `json:"secret"`
	Hash   string    `json:"hash"`
}

// A pullIntent records a pull with credentials that has started.
type pullIntent struct {
	Image      string `json:"image"`
	Repository string `json:"repository"`
	// PublicID is the ID that the name had before the pull, if any Pod could use that image. Pulling it again does not
	// make it private.
	PublicID string `json:"open,omitempty"`
}

func readRecords(path string) (records, error) {
	r := records{}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("cannot read which images are private (%w): remove those from the runtime, and then %s",
			err, path)
	}
	if r.Private == nil {
		r.Private = map[string]map[string][]acceptedCredential{}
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

// repositories returns the names of the repositories under which the runtime has an image.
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
	return slices.ContainsFunc(r.Pulls, func(pull pullIntent) bool {
		return pull.PublicID != image.Id && (pull.Repository == repository || byID && slices.Contains(names, pull.Repository))
	})
}

func (r *records) allows(id, repository string, credentials []Credential) bool {
	return slices.ContainsFunc(r.Private[id][repository], func(g acceptedCredential) bool {
		return slices.ContainsFunc(credentials, func(c Credential) bool {
			return g.Secret == c.secret || g.Hash == c.accepted().Hash
		})
	})
}

// makePrivate marks the image of a pull as private, and adds the credentials that were accepted, if they are known.
func (r *records) makePrivate(pull pullIntent, image *runtimeapi.Image, accepted ...acceptedCredential) {
	if image == nil || image.Id == pull.PublicID {
		return
	}
	if r.Private[image.Id] == nil {
		r.Private[image.Id] = map[string][]acceptedCredential{}
	}
	names := []string{pull.Repository}
	if known := repositories(image); !slices.Contains(known, pull.Repository) { // CRI-O can find a short name in any registry
		names = append(names, known...)
	}
	for _, name := range names {
		credentials := slices.DeleteFunc(r.Private[image.Id][name], func(g acceptedCredential) bool {
			return slices.Contains(accepted, g)
		})
		credentials = append(credentials, accepted...)
		r.Private[image.Id][name] = credentials[max(len(credentials)-maxCredentials, 0):]
	}
}

// makePublic drops the record of an image in a repository, and reports whether there was one.
func (r *records) makePublic(id, repository string) bool {
	_, was := r.Private[id][repository]
	delete(r.Private[id], repository)
	if len(r.Private[id]) == 0 {
		delete(r.Private, id)
	}
	return was
}

// endPull removes one intent. Concurrent pulls of the same image have one each.
func (r *records) endPull(pull pullIntent) {
	if i := slices.Index(r.Pulls, pull); i >= 0 {
		r.Pulls = slices.Delete(r.Pulls, i, i+1)
	}
}
