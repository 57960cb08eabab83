package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

type checkOptions struct {
	kind          string
	verbose, body bool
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

// percent rounds down, so that 100.0% means every one.
func percent(n, of int) string {
	return fmt.Sprintf("%.1f%%", math.Floor(1000*float64(n)/float64(of))/10)
}

// check prints the report and returns the percentage of answers that agree in full.
func check(srv *server, file string, opts checkOptions) (float64, error) {
	bases, err := readAnswers(file)
	if err != nil {
		return 0, err
	}
	var total score
	byKind, byRequest := map[string]score{}, map[string]score{}
	for _, b := range bases {
		if opts.kind != "" && !strings.EqualFold(opts.kind, b.kind()) {
			continue
		}
		results, err := srv.ask(b)
		if err != nil {
			return 0, err
		}
		kind := b.kind() + " " + text(b.Manifest, "apiVersion")
		for i, q := range b.Cases {
			got, class := results[i].got, fmt.Sprintf("%s, expecting %d", q.Verb, q.Want.Status)
			total = total.plus(q.Want, got)
			byKind[kind] = byKind[kind].plus(q.Want, got)
			byRequest[class] = byRequest[class].plus(q.Want, got)
			if (opts.verbose || opts.kind != "") && !got.agrees(q.Want) {
				explain(b, q, results[i], opts.body)
			}
		}
	}
	if total.cases == 0 {
		return 0, fmt.Errorf("%s has no cases for %s", file, cmp.Or(opts.kind, "any kind"))
	}
	printScores("KIND", byKind)
	printScores("REQUEST", byRequest)
	fmt.Printf("%d of %d verdicts agree (%s)\n", total.verdicts, total.cases, percent(total.verdicts, total.cases))
	fmt.Printf("%d of %d answers agree (%s)\n", total.all, total.cases, percent(total.all, total.cases))
	return 100 * float64(total.all) / float64(total.cases), nil
}

func printScores(heading string, scores map[string]score) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "%s\tCASES\tVERDICT AGREES\tALL AGREES\n", heading)
	for _, name := range slices.Sorted(maps.Keys(scores)) {
		s := scores[name]
		_, _ = fmt.Fprintf(table, "%s\t%d\t%d (%s)\t%d (%s)\n", name, s.cases,
			s.verdicts, percent(s.verdicts, s.cases), s.all, percent(s.all, s.cases))
	}
	_ = table.Flush() // as unchecked as the prints around it
	fmt.Println()
}

// explain prints one disagreement. Of two accepted objects it shows only where they differ.
func explain(b base, q question, r result, withBody bool) {
	fmt.Printf("%s %s (%s): %s, %s\n", b.kind(), b.name(), b.File, q.Verb, q.Edit)
	fmt.Printf("  request:  %s %s\n", r.sent.method, r.sent.path)
	if withBody && r.sent.body != nil {
		fmt.Printf("  body:     %s\n", encode(r.sent.body))
	}
	fmt.Printf("  expected: %s\n  actual:   %s\n", summary(q.Want), summary(r.got))
	if q.Want.Object != nil && r.got.Object != nil {
		want, got := leaves(q.Want.Object), leaves(r.got.Object)
		either := maps.Clone(want)
		maps.Copy(either, got)
		for _, path := range slices.Sorted(maps.Keys(either)) {
			if want[path] != got[path] {
				fmt.Printf("    %s: expected %s, actual %s\n", path, brief(cmp.Or(want[path], "nothing")),
					brief(cmp.Or(got[path], "nothing")))
			}
		}
	}
	fmt.Println()
}

func summary(a answer) string {
	if a.verdict() == "accepted" {
		return fmt.Sprint(a.Status, " accepted")
	}
	return fmt.Sprintf("%d %s, fields %v: %s", a.Status, a.verdict(), a.Fields, a.Message)
}

// leaves maps the path of each scalar, empty object and empty list to its JSON.
func leaves(obj object) map[string]string {
	found := map[string]string{}
	walk(obj, nil, func(path []string, value any) {
		if fields, _ := value.(object); len(fields) == 0 && len(list(value)) == 0 {
			found[strings.Join(path, ".")] = encode(value)
		}
	})
	return found
}
