package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// Text is cut to what a person can take in. The JSON has the rest.
const (
	longestSummary = 600
	mostBranches   = 10
	treesPerCause  = 3
	namesPerCause  = 20
)

var verdicts = map[State]string{Settled: "is settled", Progressing: "is on its way", Stuck: "is stuck", Failed: "has failed"}

// A page is text for a terminal, in which nothing that an object says can start a line.
type page struct {
	*Report
	strings.Builder
}

func (p *page) line(format string, args ...any) {
	p.WriteString(sanitize.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) name(f *Finding) string { return reader.Spell(f.Kind, f.Namespace, f.Name, p.namespace) }

// Text is the report for a person.
func (r *Report) Text() string {
	p := &page{Report: r}
	if r.isSurvey {
		p.groups()
	} else {
		p.tree(r.Findings[0], "")
		p.advice("", r.Findings...)
	}
	if len(r.Unseen) > 0 {
		p.line("This may be incomplete:")
	}
	for _, unseen := range r.Unseen {
		p.line("  %s", unseen)
	}
	return p.String()
}

// Progress is the report in one line, which does not change just because time passes.
func (r *Report) Progress() string {
	p := &page{Report: r}
	if r.isSurvey {
		return p.tally()
	}
	f := r.Findings[0]
	told := fmt.Sprintf("%s %s: %s", p.name(f), verdicts[f.State], f.Summary)
	if culprits := f.Culprits(); len(culprits) > 0 && culprits[0] != f {
		told += fmt.Sprintf(" (%s at %s)", culprits[0].Cause, p.name(culprits[0]))
	}
	return sanitize.Line(sanitize.Cut(told, longestSummary))
}

func (p *page) tree(f *Finding, indent string) {
	var lasted string
	if !f.Since.IsZero() && f.State == Stuck {
		lasted = " (for " + span(p.now.Sub(f.Since)) + ")"
	}
	p.line("%s%s %s: %s%s", indent, p.name(f), verdicts[f.State], sanitize.Cut(f.Summary, longestSummary), lasted)
	p.branches(f, indent)
}

func (p *page) branches(f *Finding, indent string) {
	for _, note := range f.Notes {
		p.line("%s%s(%s)", indent, map[bool]string{true: "│  ", false: "   "}[len(f.WaitingFor) > 0], sanitize.Cut(note, longestSummary))
	}
	for i, awaited := range f.WaitingFor {
		if i == mostBranches {
			p.line("%s└─ and %d more", indent, len(f.WaitingFor)-i)
			break
		}
		fork, stem, alike := "├─ ", "│  ", ""
		if i == len(f.WaitingFor)-1 {
			fork, stem = "└─ ", "   "
		}
		if awaited.Alike > 0 {
			alike = fmt.Sprintf(" and %d more", awaited.Alike)
		}
		p.line("%s%s%s%s: %s", indent, fork, p.name(awaited), alike, sanitize.Cut(awaited.Summary, longestSummary))
		p.branches(awaited, indent+stem)
	}
}

func (p *page) advice(indent string, findings ...*Finding) {
	var given []string
	for _, f := range findings {
		for _, culprit := range f.Culprits() {
			if culprit.Advice != "" && !slices.Contains(given, culprit.Advice) && len(given) < mostBranches {
				given = append(given, culprit.Advice)
				p.line("%s%s", indent, culprit.Advice)
			}
		}
	}
}

func (p *page) tally() string {
	where := "in the cluster"
	if p.namespace != "" {
		where = "in the namespace " + p.namespace
	}
	switch {
	case len(p.Findings) == 1:
		return sanitize.Line("1 object is unsettled " + where + ".")
	case len(p.Findings) > 1:
		return sanitize.Line(fmt.Sprintf("%d objects are unsettled %s.", len(p.Findings), where))
	case len(p.Unseen) > 0:
		return sanitize.Line("All that can be seen " + where + " is settled.")
	}
	return sanitize.Line("Everything " + where + " is settled.")
}

// A Group is the findings that have the same root cause.
type Group struct {
	// Cause is empty for those that are just on their way.
	Cause    Cause      `json:"cause,omitempty"`
	Heading  string     `json:"heading"`
	Findings []*Finding `json:"findings"`
}

// Groups sorts the findings by their deepest cause, the commonest first.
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

func (p *page) groups() {
	p.line("%s", p.tally())
	for _, g := range p.Groups() {
		p.WriteString("\n")
		p.line("%s (%d)", g.Heading, len(g.Findings))
		shown := g.Findings[:min(len(g.Findings), treesPerCause)]
		for _, f := range shown {
			p.tree(f, "  ")
		}
		var names []string
		for _, f := range g.Findings[len(shown):min(len(g.Findings), namesPerCause)] {
			names = append(names, p.name(f))
		}
		if rest := len(g.Findings) - namesPerCause; rest > 0 {
			names = append(names, fmt.Sprintf("and %d more", rest))
		}
		if len(names) > 0 {
			p.line("  Also: %s", strings.Join(names, ", "))
		}
		p.advice("  ", shown...)
	}
	if len(p.Findings) > 0 && len(p.Unseen) > 0 {
		p.WriteString("\n")
	}
}
