package main

import (
	"net/http"
	"sync"
)

// The verbs, in the order in which a subject goes through them.
const (
	dryCreate  = "dry-run create"
	realCreate = "create"
	dryUpdate  = "dry-run update"
	getTable   = "table"
)

// A question is one request that stands by itself, and the reference's answers to it.
type question struct {
	Verb   string       `json:"verb"`
	Edit   edit         `json:"edit,omitzero"`
	Strict bool         `json:"strict,omitempty"`
	Want   expectations `json:"want,omitempty"`
}

func (q *question) String() string {
	if q.Strict {
		return q.Verb + ", strict, " + q.Edit.String()
	}
	return q.Verb + ", " + q.Edit.String()
}

// A result is a request as it was sent and the answer to it.
type result struct {
	sent request
	got  answer
}

// create makes the subject's object. It returns the result, and the object as it is then stored, or nil.
func (s *server) create(b *subject) (result, object) {
	sent := request{method: http.MethodPost, path: b.Collection, body: b.Manifest}
	created := result{sent, newNormaliser(b.Manifest).answer(s.do(sent), b.Base)}
	if created.got.verdict() != "accepted" {
		return created, nil
	}
	return created, edit{Op: "drop", Path: []string{"metadata", "managedFields"}}.apply(s.settled(b.path()).body)
}

// ask sends the requests of some of a subject's cases, and then deletes the object. The results are in their order.
func (s *server) ask(b *subject, cases []*question) []result {
	if len(cases) == 0 {
		return nil
	}
	s.remove(b.path()) // left by an interrupted run
	defer s.remove(b.path())
	results, manifest := make([]result, len(cases)), newNormaliser(b.Manifest)
	var created result
	var stored object
	for _, verb := range []string{dryCreate, realCreate, dryUpdate, getTable} {
		if verb == realCreate {
			created, stored = s.create(b)
		}
		var wg sync.WaitGroup
		next := make(chan int)
		for range workers {
			wg.Go(func() {
				for i := range next {
					sent := cases[i].request(b, stored)
					results[i] = result{sent, manifest.with(cases[i].Edit.Value).answer(s.do(sent), b.Base)}
				}
			})
		}
		for i, q := range cases {
			switch {
			case q.Verb != verb:
			case verb == realCreate:
				results[i] = created
			case verb != dryCreate && stored == nil:
				results[i].got.Message = "not asked: the object was not created"
			default:
				next <- i
			}
		}
		close(next)
		wg.Wait()
	}
	return results
}

func (q *question) request(b *subject, stored object) request {
	query := "?dryRun=All"
	if q.Strict {
		query += "&fieldValidation=Strict"
	}
	switch q.Verb {
	case dryCreate:
		return request{method: http.MethodPost, path: b.Collection + query, body: q.Edit.apply(b.Manifest)}
	case dryUpdate:
		return request{method: http.MethodPut, path: b.path() + query, body: q.Edit.apply(stored)}
	}
	return request{method: http.MethodGet, path: b.path(), as: "Table"}
}
