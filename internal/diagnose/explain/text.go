package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// These limits keep the text short enough to read. The JSON is not cut.
const (
	maxSummaryLength = 600
	maxBranches      = 10
	treesPerCause    = 3
	namesPerCause    = 20
)

var stateText = map[State]string{
	Settled: "is settled", Unknown: "cannot be judged", Progressing: "is on its way", Stuck: "is stuck", Failed: "has failed",
}

// A textWriter renders a report for a terminal. It sanitizes each line, so that text from an object cannot start a
// new one.
type textWriter struct {
	*Report
	strings.Builder
}

func (w *textWriter) line(format string, args ...any) {
	w.WriteString(sanitize.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (w *textWriter) name(f *Finding) string {
	return reader.Spell(f.Kind, f.Namespace, f.Name, w.namespace)
}

// Text returns the report as text for a terminal.
func (r *Report) Text() string {
	w := &textWriter{Report: r}
	if r.isSurvey {
		w.groups()
	} else {
		w.tree(r.Findings[0], "")
		w.advice("", r.Findings...)
	}
	w.unjudged()
	if len(r.Unseen) > 0 {
		if r.isSurvey && len(r.Findings) > 0 || len(r.Unjudged) > 0 {
			w.WriteString("\n")
		}
		w.line("This may be incomplete:")
	}
	for _, unseen := range r.Unseen {
		w.line("  %s", unseen)
	}
	return w.String()
}

// Progress summarizes the report in one line, which does not change just because time passes.
func (r *Report) Progress() string {
	w := &textWriter{Report: r}
	if r.isSurvey {
		return w.headline()
	}
	f := r.Findings[0]
	text := fmt.Sprintf("%s %s: %s", w.name(f), stateText[f.State], f.Summary)
	if culprits := f.Culprits(); len(culprits) > 0 && culprits[0] != f {
		text += fmt.Sprintf(" (%s at %s)", culprits[0].Cause, w.name(culprits[0]))
	}
	return sanitize.Line(sanitize.Truncate(text, maxSummaryLength))
}

func (w *textWriter) tree(f *Finding, indent string) {
	var lasted string
	if !f.Since.IsZero() && f.State == Stuck {
		lasted = " (for " + span(w.now.Sub(f.Since)) + ")"
	}
	w.line("%s%s %s: %s%s", indent, w.name(f), stateText[f.State], sanitize.Truncate(f.Summary, maxSummaryLength), lasted)
	w.branches(f, indent)
}

func (w *textWriter) branches(f *Finding, indent string) {
	for _, addNote := range f.Notes {
		w.line("%s%s(%s)", indent, map[bool]string{true: "│  ", false: "   "}[len(f.WaitingFor) > 0],
			sanitize.Truncate(addNote, maxSummaryLength))
	}
	for i, awaited := range f.WaitingFor {
		if i == maxBranches {
			w.line("%s└─ and %d more", indent, len(f.WaitingFor)-i)
			break
		}
		fork, stem, alike := "├─ ", "│  ", ""
		if i == len(f.WaitingFor)-1 {
			fork, stem = "└─ ", "   "
		}
		if awaited.Alike > 0 {
			alike = fmt.Sprintf(" and %d more", awaited.Alike)
		}
		w.line("%s%s%s%s: %s", indent, fork, w.name(awaited), alike, sanitize.Truncate(awaited.Summary, maxSummaryLength))
		w.branches(awaited, indent+stem)
	}
}

func (w *textWriter) advice(indent string, findings ...*Finding) {
	var given []string
	for _, f := range findings {
		for _, culprit := range f.Culprits() {
			if culprit.Advice != "" && !slices.Contains(given, culprit.Advice) && len(given) < maxBranches {
				given = append(given, culprit.Advice)
				w.line("%s%s", indent, culprit.Advice)
			}
		}
	}
}

func (w *textWriter) headline() string {
	where := "in the cluster"
	if w.namespace != "" {
		where = "in the namespace " + w.namespace
	}
	switch {
	case len(w.Findings) == 1:
		return sanitize.Line("1 object is unsettled " + where + ".")
	case len(w.Findings) > 1:
		return sanitize.Line(fmt.Sprintf("%d objects are unsettled %s.", len(w.Findings), where))
	case len(w.Unjudged) > 0:
		return sanitize.Line(fmt.Sprintf("Nothing %s is known to be unsettled, but %s cannot be judged.", where,
			count(len(w.Unjudged), "object")))
	case len(w.Unseen) > 0:
		return sanitize.Line("All that can be seen " + where + " is settled.")
	}
	return sanitize.Line("Everything " + where + " is settled.")
}

// A Group is the findings that have the same root cause.
type Group struct {
	// Cause is empty for the findings that are merely progressing.
	Cause    Cause      `json:"cause,omitempty"`
	Heading  string     `json:"heading"`
	Findings []*Finding `json:"findings"`
}

// Groups groups the findings by their deepest cause, with the largest group first and those without a cause last.
func (r *Report) Groups() (groups []*Group) {
	for _, f := range r.Findings {
		cause := cmp.Or(f.causes()...)
		i := slices.IndexFunc(groups, func(g *Group) bool { return g.Cause == cause })
		if i < 0 {
			i, groups = len(groups), append(groups, &Group{Cause: cause, Heading: cmp.Or(headings[cause], "On their way")})
		}
		groups[i].Findings = append(groups[i].Findings, f)
	}
	weight := func(g *Group) int { return len(g.Findings) * min(len(g.Cause), 1) }
	slices.SortStableFunc(groups, func(a, b *Group) int { return weight(b) - weight(a) })
	return groups
}

func (w *textWriter) groups() {
	w.line("%s", w.headline())
	for _, g := range w.Groups() {
		w.WriteString("\n")
		w.line("%s (%d)", g.Heading, len(g.Findings))
		shown := g.Findings[:min(len(g.Findings), treesPerCause)]
		for _, f := range shown {
			w.tree(f, "  ")
		}
		var names []string
		for _, f := range g.Findings[len(shown):min(len(g.Findings), namesPerCause)] {
			names = append(names, w.name(f))
		}
		if rest := len(g.Findings) - namesPerCause; rest > 0 {
			names = append(names, fmt.Sprintf("and %d more", rest))
		}
		if len(names) > 0 {
			w.line("  Also: %s", strings.Join(names, ", "))
		}
		w.advice("  ", shown...)
	}
}

// unjudged writes one line for all the objects of a kind that cannot be judged for the same reason.
func (w *textWriter) unjudged() {
	if len(w.Unjudged) > 0 {
		w.WriteString("\n")
		w.line("Cannot be judged (%d)", len(w.Unjudged))
	}
	for rest, lines := w.Unjudged, 0; len(rest) > 0; lines++ {
		if lines == namesPerCause {
			w.line("  and %d more", len(rest))
			return
		}
		first, before, alike := rest[0], len(rest), ""
		rest = filter(rest, func(f *Finding) bool { return f.Kind != first.Kind || f.Summary != first.Summary })
		if others := before - len(rest) - 1; others > 0 {
			alike = fmt.Sprintf(" and %d more", others)
		}
		w.line("  %s%s: %s", w.name(first), alike, sanitize.Truncate(first.Summary, maxSummaryLength))
	}
}
