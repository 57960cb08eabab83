package ui

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// These metrics show how much work each controller does.
const (
	reconcilesMetric = "setpoint_reconcile_total"
	depthMetric      = "workqueue_depth"
)

// A load is the work of one controller. The counts are totals since it started.
type load struct {
	Name       string  `json:"name"`
	Depth      float64 `json:"depth"`
	Reconciles float64 `json:"reconciles"`
	Errors     float64 `json:"errors"`
}

func controllers(ctx context.Context, c *connection, _ url.Values) ([]load, error) {
	text, err := c.Path("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read the server's /metrics: %w", err)
	}
	var wanted bytes.Buffer // The whole text can be megabytes, so only these lines are parsed.
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte(reconcilesMetric+"{")) || bytes.HasPrefix(line, []byte(depthMetric+"{")) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, fmt.Errorf("cannot make sense of the server's /metrics: %w", err)
	}
	loads := map[string]load{}
	for _, sample := range families[reconcilesMetric].GetMetric() {
		l := loads[labelOf(sample, "controller")]
		l.Name, l.Reconciles = labelOf(sample, "controller"), l.Reconciles+sample.GetUntyped().GetValue()
		if labelOf(sample, "result") == "error" {
			l.Errors += sample.GetUntyped().GetValue()
		}
		loads[l.Name] = l
	}
	if len(loads) == 0 {
		return nil, errors.New(
			"this server runs no controllers of Setpoint's: those in another process serve their own metrics")
	}
	for _, sample := range families[depthMetric].GetMetric() {
		if l, isController := loads[labelOf(sample, "name")]; isController {
			l.Depth = sample.GetUntyped().GetValue()
			loads[l.Name] = l
		}
	}
	var sorted []load
	for _, name := range slices.Sorted(maps.Keys(loads)) {
		sorted = append(sorted, loads[name])
	}
	return sorted, nil
}

func labelOf(sample *dto.Metric, name string) string {
	for _, label := range sample.GetLabel() {
		if label.GetName() == name {
			return label.GetValue()
		}
	}
	return ""
}
