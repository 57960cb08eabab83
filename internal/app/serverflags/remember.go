package serverflags

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	enablePlugins  = "enable-admission-plugins"
	disablePlugins = "disable-admission-plugins"

	// restoredKey is the annotation of a flag whose value comes from the data folder.
	restoredKey = "restored"
)

// A family is the flags with a prefix, which mean nothing while its head is empty.
type family struct{ prefix, head string }

var families = []family{
	{oidcPrefix, oidcIssuer}, {"audit-", "audit-policy-file"}, {"authentication-token-webhook-", webhookConfigFile},
}

// forgotten are the flags that a folder does not remember, since their defaults are the safe side.
var forgotten = []string{
	disablePlugins, "enable-priority-and-fairness", "max-requests-inflight", "max-mutating-requests-inflight",
}

// emptyHeadOf returns the head of a flag's family if that is empty, and otherwise nil.
func (f *Flags) emptyHeadOf(name string) *pflag.Flag {
	for _, family := range families {
		if head := f.Set.Lookup(family.head); strings.HasPrefix(name, family.prefix) && head.Value.String() == "" {
			return head
		}
	}
	return nil
}

// toRemember returns the flags that were given or restored, in a form that works from any working directory. It is
// never nil.
func (f *Flags) toRemember() []string {
	saved := []string{}
	f.Set.VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(forgotten, flag.Name) || f.emptyHeadOf(flag.Name) != nil {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if value == "" {
				continue
			}
			if absolute, err := filepath.Abs(value); err == nil && namesFile(flag.Name) && value != "-" {
				value = absolute
			}
			saved = append(saved, "--"+flag.Name+"="+value)
		}
	})
	return saved
}

func namesFile(flag string) bool {
	return strings.HasSuffix(flag, "-file") || strings.HasSuffix(flag, "-config") || strings.HasSuffix(flag, "-path")
}

// Restore sets the flags that a data folder remembers, except those that the command line has replaced. It returns
// those that it has set.
func (f *Flags) Restore(saved []string) (restored []string, err error) {
	restored = slices.DeleteFunc(slices.Clone(saved), f.replaces)
	for _, arg := range restored {
		name, value := splitFlag(arg)
		if err := f.Set.Set(name, value); err != nil {
			return nil, fmt.Errorf("the data folder was last started with %s: %w", arg, err)
		}
		_ = f.Set.SetAnnotation(name, restoredKey, []string{value}) // The flag exists, since it was set.
	}
	return restored, nil
}

// replaces reports whether the command line overrules a remembered flag.
func (f *Flags) replaces(saved string) bool {
	name, value := splitFlag(saved)
	switch {
	case f.Set.Changed(name):
		return true
	case name == enablePlugins:
		return slices.Contains(f.admission.Disable, value)
	}
	head := f.emptyHeadOf(name)
	return head != nil && head.Changed
}

func splitFlag(arg string) (name, value string) {
	name, value, _ = strings.Cut(strings.TrimPrefix(arg, "--"), "=")
	return name, value
}

// blame names the flag that has caused an error. If nobody has typed it, the error says where it comes from.
func (f *Flags) blame(name string, err error) error {
	if f.Set.Lookup(name).Annotations[restoredKey] == nil {
		return fmt.Errorf("--%s: %w", name, err)
	}
	return fmt.Errorf("--%s: %w (the data folder remembers this flag: give it another value, or drop it with --%[1]s=)", name, err)
}
