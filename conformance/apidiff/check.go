package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

type checkOptions struct {
	floor, sequenceFloor float64
	kind                 string
	verbose, body        bool
}

type score struct{ cases, verdicts, all int }

func (s score) plus(want, got answer) score {
	s.cases++
	if got.verdict() == want.verdict() {
		s.verdicts++
	}
	if got.agrees(want) {
		s.all++
	}
	return s
}

func (s score) reaches(floor float64) bool { return 100*float64(s.all) >= floor*float64(s.cases) }

// share rounds down, so that 100.00% means every one.
func share(n, of int) string {
	return fmt.Sprintf("%d of %d (%.2f%%)", n, of, math.Floor(10000*float64(n)/float64(max(of, 1)))/100)
}

// A report adds up the scores of one profile.
type report struct {
	checkOptions
	profile           string
	total, sequences  score
	byKind, byRequest map[string]score
}

// check prints the report, and tells whether the server has passed.
func check(srv *server, profile, file string, opts checkOptions) (bool, error) {
	r, err := readRecording(file)
	if err != nil {
		return false, err
	}
	if r.Served[profile] == nil {
		return false, fmt.Errorf("%s has no profile %q, only %v", file, profile, sortedKeys(r.Served))
	}
	served, err := srv.served()
	if err != nil {
		return false, err
	}
	subjects := slices.DeleteFunc(r.Subjects, func(b *subject) bool {
		return b.Collection == "" ||
			opts.kind != "" && !slices.Contains(strings.Split(strings.ToLower(opts.kind), ","), strings.ToLower(b.kind()))
	})
	if err := srv.prepare(r.Given, subjects); err != nil {
		return false, err
	}
	scores := &report{checkOptions: opts, profile: profile, byKind: map[string]score{}, byRequest: map[string]score{}}
	scores.askCases(srv, subjects)
	scores.playSequences(srv, subjects)
	if scores.total.cases == 0 {
		return false, fmt.Errorf("%s has no cases for %s", file, cmp.Or(opts.kind, "any kind"))
	}
	printScores("KIND", scores.byKind)
	printScores("REQUEST", scores.byRequest)
	unserved := differences(r.Served[profile], served)
	for _, line := range unserved {
		fmt.Println("served", line)
	}
	fmt.Printf("%s: %d differences in the %d entries of discovery\n", profile, len(unserved), len(r.Served[profile]))
	fmt.Printf("%s: %s verdicts agree\n", profile, share(scores.total.verdicts, scores.total.cases))
	fmt.Printf("%s: %s answers in sequences agree\n", profile, share(scores.sequences.all, scores.sequences.cases))
	fmt.Printf("%s: %s answers agree\n", profile, share(scores.total.all, scores.total.cases))
	return len(unserved) == 0 && scores.total.reaches(opts.floor) && scores.sequences.reaches(opts.sequenceFloor), nil
}

func (r *report) askCases(srv *server, subjects []*subject) {
	for _, b := range subjects {
		cases := slices.DeleteFunc(b.Cases, func(q *question) bool { return !q.Want.of(r.profile).counts() })
		for i, got := range srv.ask(b, cases) {
			r.add(b, cases[i].Verb, cases[i], cases[i].Want.of(r.profile).answer, got)
		}
	}
}

func (r *report) playSequences(srv *server, subjects []*subject) {
	played := srv.playAll(subjects, func(_ *subject, seq *sequence) bool {
		return slices.ContainsFunc(seq.Steps, func(t *step) bool { return t.Want.of(r.profile).counts() })
	})
	for _, b := range subjects {
		for _, seq := range b.Sequences {
			for i, t := range seq.Steps {
				want := t.Want.of(r.profile)
				if !want.counts() {
					continue
				}
				class, got := "sequence: "+seq.Name, played[seq][i]
				if t.isVariation() {
					class = "dry-run variation"
				} else {
					r.sequences = r.sequences.plus(want.answer, got.got)
				}
				if b.Scripted && !t.isVariation() {
					class = "sequence: written by hand"
				}
				r.add(b, class, place{seq, i}, want.answer, got)
			}
		}
	}
}

// A place is a step of a sequence.
type place struct {
	*sequence
	index int
}

func (p place) String() string {
	return fmt.Sprintf("%s, step %d: %s", p.Name, p.index+1, p.Steps[p.index])
}

func (r *report) add(b *subject, class string, asked fmt.Stringer, want answer, got result) {
	kind := b.kind() + " " + text(b.Manifest, "apiVersion")
	r.total = r.total.plus(want, got.got)
	r.byKind[kind] = r.byKind[kind].plus(want, got.got)
	r.byRequest[class] = r.byRequest[class].plus(want, got.got)
	if (r.verbose || r.kind != "") && !got.got.agrees(want) {
		fmt.Printf("%s: %s\n", b, asked)
		r.explain(b, want, got)
	}
}

func printScores(heading string, scores map[string]score) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "%s\tVERDICTS THAT AGREE\tANSWERS THAT AGREE\n", heading)
	for _, name := range sortedKeys(scores) {
		s := scores[name]
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", name, share(s.verdicts, s.cases), share(s.all, s.cases))
	}
	_ = table.Flush() // as unchecked as the prints around it
	fmt.Println()
}

// explain prints one disagreement. Of two objects it shows only where they differ.
func (r *report) explain(b *subject, want answer, got result) {
	fmt.Printf("  request:  %s %s\n", got.sent.method, got.sent.path)
	if r.body && got.sent.body != nil {
		fmt.Printf("  body:     %s\n", encode(got.sent.body))
	}
	fmt.Printf("  expected: %s\n  actual:   %s\n", summary(want), summary(got.got))
	if !slices.Equal(want.warned(), got.got.warned()) {
		fmt.Printf("    warnings: expected %q, actual %q\n", want.Warnings, got.got.Warnings)
	}
	show := func(prefix string, want, got leaves) {
		for _, line := range differences(want.whole(b.Base), got.whole(b.Base)) {
			fmt.Printf("    %s%s\n", prefix, line)
		}
	}
	if want.Object != nil && got.got.Object != nil {
		show("", want.Object, got.got.Object)
	}
	if want.Effect == written && got.got.Effect == written && (want.Stored != nil || got.got.Stored != nil) {
		show("stored ", want.afterwards(), got.got.afterwards())
	}
	fmt.Println()
}

func summary(a answer) string {
	outcome := strings.TrimSpace(fmt.Sprint(a.Status, " ", a.verdict(), " ", a.Effect))
	if a.verdict() == "accepted" {
		return outcome
	}
	return fmt.Sprintf("%s, %s %v: %s", outcome, a.Reason, a.Fields, a.Message)
}
