//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

type side int

const (
	upstream side = iota
	setpoint
)

// A unit formats a figure.
type unit func(float64) string

func seconds(s float64) string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.3g ms", 1000*s)
	case s < 100:
		return fmt.Sprintf("%.3g s", s)
	}
	return fmt.Sprintf("%.0f s", s)
}

func mebibytes(m float64) string { return fmt.Sprintf("%.0f MiB", m) }

func count(n float64) string { return fmt.Sprintf("%.0f", n) }

// A table has the comparisons with upstream, and below them the figures of Setpoint alone.
type table struct {
	comparisons []*comparison
	own         []string
}

// A comparison is a measurement of both control planes, for which less is better.
type comparison struct {
	name    string
	unit    unit
	charted bool // whether the chart shows it
	samples [2][]float64
}

// compare adds a comparison that only the table shows.
func (t *table) compare(name string, u unit) *comparison {
	t.comparisons = append(t.comparisons, &comparison{name: name, unit: u})
	return t.comparisons[len(t.comparisons)-1]
}

// compareAndChart adds a comparison that the chart shows too.
func (t *table) compareAndChart(name string, u unit) *comparison {
	c := t.compare(name, u)
	c.charted = true
	return c
}

func (c *comparison) record(s side, value float64) { c.samples[s] = append(c.samples[s], value) }

// ratio returns upstream's median divided by Setpoint's, or 0 if a side has not been measured.
func (c *comparison) ratio() float64 {
	if len(c.samples[upstream]) == 0 || len(c.samples[setpoint]) == 0 {
		return 0
	}
	return median(c.samples[upstream]) / median(c.samples[setpoint])
}

func (c *comparison) figure(s side) string {
	if len(c.samples[s]) == 0 {
		return ""
	}
	return c.unit(median(c.samples[s]))
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// addFigure adds a figure of Setpoint alone.
func (t *table) addFigure(name string, u unit, value float64) {
	t.own = append(t.own, fmt.Sprintf("| %s | %s | |", name, u(value)))
}

// addRelative adds a figure with its ratio to a baseline, which is the figure of an earlier row.
func (t *table) addRelative(name string, u unit, value, baseline float64) {
	t.own = append(t.own, fmt.Sprintf("| %s | %s | %.2f |", name, u(value), value/baseline))
}

func (t *table) markdown() string {
	var out strings.Builder
	if len(t.comparisons) > 0 {
		out.WriteString("| Measure | Upstream | Setpoint | Ratio |\n| --- | --- | --- | --- |\n")
	}
	for _, c := range t.comparisons {
		var ratio string
		if c.ratio() > 0 {
			ratio = fmt.Sprintf("%.3g", c.ratio())
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", c.name, c.figure(upstream), c.figure(setpoint), ratio)
	}
	if len(t.own) > 0 {
		fmt.Fprintf(&out, "\n| Measure | Setpoint | Ratio to its baseline |\n| --- | --- | --- |\n%s\n",
			strings.Join(t.own, "\n"))
	}
	return out.String()
}

// chart draws a bar for the ratio of each charted comparison.
func (t *table) chart() string {
	const width, left, longest, top, step = 760, 240, 320, 44, 24
	drawn := slices.DeleteFunc(slices.Clone(t.comparisons), func(c *comparison) bool { return c.ratio() == 0 || !c.charted })
	highest := 1.0
	for _, c := range drawn {
		highest = max(highest, c.ratio())
	}
	var out strings.Builder
	fmt.Fprintf(&out,
		`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="16" y="26" font-weight="bold">How many times less time or memory Setpoint takes than upstream Kubernetes</text>
`, width, top+step*len(drawn)+10)
	for i, c := range drawn {
		y, length := top+step*i, longest*c.ratio()/highest
		fmt.Fprintf(&out,
			`<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="#326ce5"/>`+
				`<text x="%.0f" y="%d"><tspan font-weight="bold">%.1f×</tspan><tspan dx="8" fill="#59636e">%s → %s</tspan></text>`+"\n",
			left-10, y+13, html.EscapeString(c.name), left, y, length, left+length+6, y+13, c.ratio(),
			c.figure(upstream), c.figure(setpoint))
	}
	return out.String() + "</svg>\n"
}
