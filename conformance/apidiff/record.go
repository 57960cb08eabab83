package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"slices"
)

// record adds a profile's answers to the file. It keeps all that was recorded for requests that are still the same.
func record(srv *server, profile string, dirs []string, file string) error {
	r, err := load(dirs)
	if err != nil {
		return err
	}
	earlier, err := readRecording(file)
	if err == nil {
		r.inherit(earlier)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	r.Served[profile], err = srv.served()
	if err != nil {
		return err
	}
	subjects, err := r.derive(srv)
	if err != nil {
		return err
	}
	created := map[*subject]bool{}
	for _, b := range subjects {
		created[b] = recordCases(srv, profile, b)
	}
	played := srv.playAll(subjects, func(b *subject, seq *sequence) bool {
		return created[b] && slices.ContainsFunc(seq.Steps, func(t *step) bool {
			return t.Do != pause && !t.Want.confirmed(profile)
		})
	})
	for seq, results := range played {
		for i, t := range seq.Steps {
			if t.Do != pause {
				t.Want.note(profile, results[i].got)
			}
		}
	}
	r.summarise(profile)
	return r.write(file)
}

// inherit takes over what was recorded about each manifest that has not changed.
func (r *recording) inherit(earlier *recording) {
	r.Served = earlier.Served
	identity := func(b *subject) string { return encode([]any{b.Scripted, b.Manifest}) }
	known := map[string]*subject{}
	for _, b := range earlier.Subjects {
		known[identity(b)] = b
	}
	for i, b := range r.Subjects {
		was := known[identity(b)]
		if was == nil {
			continue
		}
		if b.Scripted {
			was.renew(b.Sequences)
		}
		was.File, r.Subjects[i] = b.File, was
	}
}

// renew replaces the sequences, but keeps with their answers those that have the same requests.
func (s *subject) renew(sequences []*sequence) {
	requests := func(seq *sequence) (all []step) {
		for _, t := range seq.Steps {
			all = append(all, *t)
			all[len(all)-1].Want = nil
		}
		return all
	}
	for i, seq := range sequences {
		for _, was := range s.Sequences {
			if was.Name == seq.Name && encode(requests(was)) == encode(requests(seq)) {
				sequences[i] = was
			}
		}
	}
	s.Sequences = sequences
}

// derive prepares the server, and returns the subjects whose kinds it serves, with their sequences.
func (r *recording) derive(srv *server) (served []*subject, err error) {
	if err := srv.prepare(r.Given, nil); err != nil {
		return nil, err
	}
	resources, _, err := srv.discover()
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, b := range r.Subjects {
		subresources, found := b.locate(resources)
		if !found {
			continue
		}
		served = append(served, b)
		if kind := b.kind() + text(b.Manifest, "apiVersion"); !b.Scripted {
			b.renew(sequencesOf(b, !seen[kind], subresources))
			seen[kind] = true
		}
	}
	return served, srv.prepare(nil, served)
}

// recordCases derives the cases of a subject and asks those that are not confirmed. It reports whether the manifest
// is valid on this server. If it is not, only its creates are recorded.
func recordCases(srv *server, profile string, b *subject) bool {
	srv.remove(b.path())
	created, stored := srv.create(b)
	srv.remove(b.path())
	if stored == nil {
		log.Printf("%s is not valid in %s: %s", b, profile, created.got.Message)
	}
	if b.Base == nil {
		b.Base = leaves{".kind": "'" + b.kind() + "'"} // so that it is never set again
		if stored != nil {
			b.Base = created.got.Object
		}
	}
	if b.Scripted {
		return stored != nil
	}
	derived := append(creates(b.Manifest), &question{Verb: realCreate})
	if stored != nil {
		derived = slices.Concat(derived, updates(b.Manifest, newNormaliser(b.Manifest).object(stored)),
			[]*question{{Verb: getTable}})
	}
	known := map[string]*question{}
	identity := func(q *question) string { return encode(question{Verb: q.Verb, Edit: q.Edit, Strict: q.Strict}) }
	for _, q := range b.Cases {
		known[identity(q)] = q
	}
	var open []*question
	for _, q := range derived {
		if known[identity(q)] == nil {
			known[identity(q)], b.Cases = q, append(b.Cases, q)
		}
		q = known[identity(q)]
		if !q.Want.confirmed(profile) && !slices.Contains(open, q) {
			open = append(open, q)
		}
	}
	for i, r := range srv.ask(b, open) {
		open[i].Want.note(profile, r.got)
	}
	return stored != nil
}

func (r *recording) summarise(profile string) {
	var kept, once, unstable, failed int
	count := func(all expectations) {
		switch e := all.of(profile); {
		case e == nil:
		case e.Once:
			once++
		case e.Unstable:
			unstable++
		case !e.counts():
			failed++
		default:
			kept++
		}
	}
	for _, b := range r.Subjects {
		for _, q := range b.Cases {
			count(q.Want)
		}
		for _, seq := range b.Sequences {
			for _, t := range seq.Steps {
				count(t.Want)
			}
		}
	}
	fmt.Printf("%s: %d answers kept, %d left out as unstable and %d as internal errors, %d unconfirmed\n",
		profile, kept, unstable, failed, once)
}
