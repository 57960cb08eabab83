package main

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A sequence is a list of requests, each of which meets what the earlier ones have left. It starts without the
// subject's object.
type sequence struct {
	Name  string  `json:"name"`
	Steps []*step `json:"steps"`
}

// A step is one request of a sequence.
//
// Its path and body may contain $UID and $VERSION of the object as it is stored, $FIRST for the resource version
// that the object had when it was created, and $CONTINUE for the token of the last list that had one.
type step struct {
	// Do is a key of methods, or "pause".
	Do string `json:"do"`
	// Path follows that of the object, or for create, list, watch and deletecollection that of its collection.
	// One that starts with "/api" or "/version" stands by itself.
	Path string `json:"path,omitempty"`
	// Body is the subject's manifest for a create that has none. An update without one sends the stored object.
	Body any `json:"body,omitempty"`
	// Set maps dotted paths in the stored object to the values that an update gives them.
	Set   object `json:"set,omitempty"`
	As    string `json:"as,omitempty"`
	Until string `json:"until,omitempty"`
	// Vary asks for dry runs before this step, each with one field of its body dropped or spoilt.
	Vary bool `json:"vary,omitempty"`
	// Variation is the change that makes this step such a dry run.
	Variation edit         `json:"variation,omitzero"`
	Want      expectations `json:"want,omitempty"`
}

const pause = "pause"

var methods = map[string]struct {
	method       string
	patch        types.PatchType
	onCollection bool
}{
	"get":              {method: http.MethodGet},
	"list":             {method: http.MethodGet, onCollection: true},
	"watch":            {method: http.MethodGet, onCollection: true},
	"create":           {method: http.MethodPost, onCollection: true},
	"post":             {method: http.MethodPost},
	"update":           {method: http.MethodPut},
	"delete":           {method: http.MethodDelete},
	"deletecollection": {method: http.MethodDelete, onCollection: true},
	"json":             {method: http.MethodPatch, patch: types.JSONPatchType},
	"merge":            {method: http.MethodPatch, patch: types.MergePatchType},
	"strategic":        {method: http.MethodPatch, patch: types.StrategicMergePatchType},
	"apply":            {method: http.MethodPatch, patch: types.ApplyYAMLPatchType},
}

func (t *step) isVariation() bool { return t.Variation.Op != "" }

func (t *step) String() string {
	if t.isVariation() {
		return t.Do + " " + t.Path + ", " + t.Variation.String()
	}
	if t.Body == nil && t.Set == nil {
		return t.Do + " " + t.Path
	}
	return t.Do + " " + t.Path + " " + brief(encode(cmp.Or[any](t.Body, t.Set)))
}

// A player holds what one run of a sequence has learnt.
type player struct {
	*server
	subject *subject
	// written holds all values that the sequence has sent so far.
	written normaliser
	// stored is the object as it was last read, or nil if it was absent.
	stored          object
	first, nextPage string
	created         []string
}

// play runs a sequence, and then deletes what it has created. The results are in the order of the steps.
func (s *server) play(b *subject, seq *sequence) []result {
	s.remove(b.path()) // left by an interrupted run
	p := &player{server: s, subject: b, written: newNormaliser(b.Manifest), created: []string{b.path()}}
	results := make([]result, len(seq.Steps))
	for i, t := range seq.Steps {
		if t.Do == pause {
			// Times are stored in whole seconds, so a write that renews one shows only in another second.
			<-time.After(time.Second)
			continue
		}
		results[i] = p.take(t)
	}
	for _, path := range p.created {
		s.remove(path)
	}
	return results
}

// playAll runs the chosen sequences: those of one subject in order, and the subjects side by side.
func (s *server) playAll(subjects []*subject, chosen func(*subject, *sequence) bool) map[*sequence][]result {
	var wg sync.WaitGroup
	var mu sync.Mutex
	all := map[*sequence][]result{}
	for _, b := range subjects {
		wg.Go(func() {
			for _, seq := range b.Sequences {
				if chosen(b, seq) {
					results := s.play(b, seq)
					mu.Lock()
					all[seq] = results
					mu.Unlock()
				}
			}
		})
	}
	wg.Wait()
	return all
}

func (p *player) take(t *step) result {
	sent := p.request(t)
	reply := p.do(sent)
	if t.isVariation() {
		return result{sent, p.written.with(t.Body, t.Variation.Value).answer(reply, p.subject.Base)}
	}
	p.written = p.written.with(t.Body, t.Set)
	got := p.written.answer(reply, p.subject.Base)
	p.nextPage = cmp.Or(text(reply.body, "metadata", "continue"), p.nextPage)
	name := text(reply.body, "metadata", "name")
	if reply.status == http.StatusCreated && sent.method == http.MethodPost && t.Do == "create" && name != "" {
		collection, _, _ := strings.Cut(sent.path, "?")
		p.created = append(p.created, collection+"/"+name)
		if reconciled[text(reply.body, "kind")] != "" {
			p.settled(collection + "/" + name)
		}
	}
	if sent.method != http.MethodGet {
		p.observe(&got)
	}
	return result{sent, got}
}

// observe adds to the answer to a write what has become of the object.
func (p *player) observe(got *answer) {
	before, now := text(p.stored, "metadata", "resourceVersion"), p.settled(p.subject.path())
	if now.status != http.StatusOK {
		p.stored, got.Effect = nil, absent
		return
	}
	p.stored, got.Effect = now.body, unchanged
	if version := text(now.body, "metadata", "resourceVersion"); version != before {
		p.first, got.Effect = cmp.Or(p.first, version), written
		if stored := p.written.answer(now, p.subject.Base).Object; !maps.Equal(stored, got.Object) {
			got.Stored = stored
		}
	}
}

func (p *player) request(t *step) request {
	how := methods[t.Do]
	r := request{method: how.method, path: t.Path, body: t.Body, contentType: string(how.patch), as: t.As, until: t.Until}
	switch {
	case strings.HasPrefix(t.Path, "/api") || t.Path == "/version":
	case how.onCollection:
		r.path = p.subject.Collection + t.Path
	default:
		r.path = p.subject.path() + t.Path
	}
	if t.Do == "watch" {
		r.path = withQuery(r.path, "watch=true&timeoutSeconds=10")
	}
	if t.isVariation() {
		r.path, r.body = withQuery(r.path, "dryRun=All"), t.Variation.apply(t.Body.(object))
	}
	if r.body == nil && t.Do == "create" {
		r.body = p.subject.Manifest
	}
	if r.body == nil && t.Do == "update" {
		changed := p.stored
		for _, path := range sortedKeys(t.Set) {
			changed = edit{Op: "set", Path: strings.Split(path, "."), Value: t.Set[path]}.apply(changed)
		}
		r.body = changed
	}
	known := strings.NewReplacer("$UID", text(p.stored, "metadata", "uid"), "$FIRST", p.first,
		"$VERSION", text(p.stored, "metadata", "resourceVersion"), "$CONTINUE", url.QueryEscape(p.nextPage))
	r.path = known.Replace(r.path)
	if r.body != nil {
		r.body = json.RawMessage(known.Replace(encode(r.body)))
	}
	return r
}

func withQuery(path, query string) string {
	if strings.Contains(path, "?") {
		return path + "&" + query
	}
	return path + "?" + query
}
