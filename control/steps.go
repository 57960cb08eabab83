package control

import (
	"context"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/engine/host"
)

// Steps are told by the names of objects and fields, never by values, which may be a Secret's.

// namedInFull is how many of a step's writes, and of a write's fields, are told one by one.
const namedInFull = 8

// tellStep logs the writes that a pass has made. A dry run reports them instead, unless they are
// those that it told last, which it returns.
func (h *Handle) tellStep(ctx context.Context, subject Ref, why string, made []*Write, told []string) []string {
	if len(made) == 0 {
		return nil
	}
	if h.dryRun != nil {
		writes := describeAll(made, describeInFull)
		if !slices.Equal(writes, told) {
			h.dryRun(host.Step{Controller: h.name, Subject: describeRef(subject), Why: why, Writes: writes})
		}
		return writes
	}
	level := slog.LevelDebug
	if slices.ContainsFunc(made, func(w *Write) bool { return w.Subresource != "status" && w.Target.Resource.Resource != "leases" }) {
		level = slog.LevelInfo
	}
	if h.Log.Enabled(ctx, level) {
		h.log(ctx, level, "Took a step", subject, slog.String("why", why), slog.String("writes", strings.Join(describeAll(made, describe), ", ")))
	}
	return nil
}

func describeAll(writes []*Write, how func(Write) string) []string {
	var described []string
	for _, w := range writes[:min(len(writes), namedInFull)] {
		described = append(described, how(*w))
	}
	return withRest(described, len(writes))
}

func withRest(named []string, total int) []string {
	if total > len(named) {
		return append(named, fmt.Sprintf("and %d more", total-len(named)))
	}
	return named
}

func describeRef(ref Ref) string {
	kind := ref.Resource.Kind
	if ref.Resource.Group == outsideGroup {
		kind = ref.Resource.Resource
	}
	return strings.TrimSpace(kind + " " + path.Join(ref.Namespace, ref.Name))
}

func describe(w Write) string {
	if w.Subresource != "" {
		return fmt.Sprintf("%s the %s of %s", w.Verb, w.Subresource, describeRef(w.Target))
	}
	return fmt.Sprintf("%s %s", w.Verb, describeRef(w.Target))
}

// describeInFull adds the fields that change, and leaves out the random part of a name.
func describeInFull(w Write) string {
	if w.creates() && w.body.GetGenerateName() != "" {
		w.Target.Name = w.body.GetGenerateName() + "*"
	}
	fields := w.patched
	if w.Verb != Create && w.read != nil && w.body != nil {
		fields = fieldpaths.Differing(fieldpaths.Of(w.read), fieldpaths.Of(w.body))
	}
	if len(fields) == 0 {
		return describe(w)
	}
	return describe(w) + ": " + strings.Join(withRest(fields[:min(len(fields), namedInFull)], len(fields)), ", ")
}
