package check

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Format lists what is wrong with a text. Most Is… functions of apimachinery's validation are Formats.
type Format func(text string) (problems []string)

// DNSLabel is the Format of "my-name".
func DNSLabel(text string) []string { return validation.IsDNS1123Label(text) }

// DNSSubdomain is the Format of "my-name.example", and of most objects' names.
func DNSSubdomain(text string) []string { return validation.IsDNS1123Subdomain(text) }

// QualifiedName is the Format of label keys: "name" or "example.com/name".
func QualifiedName(text string) []string { return content.IsLabelKey(text) }

// LabelValue is the Format of label values.
func LabelValue(text string) []string { return content.IsLabelValue(text) }

// PrefixedKey is the Format of label keys that have a domain: "example.com/name".
func PrefixedKey(text string) []string { return content.IsPrefixedLabelKey(text) }

// Trimmed is the Format of texts without white space at either end.
func Trimmed(text string) []string {
	return problemIf(strings.TrimSpace(text) != text, "must not have leading or trailing whitespace")
}

// NoBacksteps is the Format of paths without a ".." element.
func NoBacksteps(text string) []string {
	return problemIf(slices.Contains(strings.Split(text, "/"), ".."), "must not contain '..'")
}

// RelativePath is the Format of paths that stay inside their folder.
func RelativePath(text string) []string {
	return append(problemIf(path.IsAbs(text), "must be a relative path"), NoBacksteps(text)...)
}

// AbsolutePath is the Format of paths that start at the root.
func AbsolutePath(text string) []string {
	return problemIf(!path.IsAbs(text), "must be an absolute path")
}

// MaxLength is the Format of texts of at most so many bytes. Field.MaxBytes reports the same as "too long".
func MaxLength(limit int) Format {
	return func(text string) []string { return problemIf(len(text) > limit, content.MaxLenError(limit)) }
}

func problemIf(wrong bool, problem string) []string {
	if wrong {
		return []string{problem}
	}
	return nil
}

// Is requires a text to have all the formats.
func (f Field) Is(text string, formats ...Format) bool {
	ok := true
	for _, format := range formats {
		for _, problem := range format(text) {
			f.Invalid(text, problem)
			ok = false
		}
	}
	return ok
}

// Need requires a text that is not empty, and has all the formats.
func (f Field) Need(text string, formats ...Format) bool {
	return f.Require(text != "") && f.Is(text, formats...)
}

// IsIfSet requires a text to be empty or have all the formats.
func (f Field) IsIfSet(text string, formats ...Format) bool {
	return text == "" || f.Is(text, formats...)
}

// OneOf requires one of an enumeration's values. List "" to make it optional.
func OneOf[T ~string](f Field, value T, allowed ...T) bool {
	ok := slices.Contains(allowed, value)
	if !ok {
		f.Add(field.NotSupported(f.Path, value, allowed))
	}
	return ok
}

// NeedOneOf is OneOf that reports "" as missing.
func NeedOneOf[T ~string](f Field, value T, allowed ...T) bool {
	return f.Require(value != "") && OneOf(f, value, allowed...)
}

// OneOfIfSet is OneOf for an optional value.
func OneOfIfSet[T ~string](f Field, value *T, allowed ...T) bool {
	return value == nil || OneOf(f, *value, allowed...)
}

// IP requires an address. Without StrictIPCIDRValidation it tolerates forms that programs read differently, such as
// leading zeros.
func (f Field) IP(text string) bool {
	strict := f.Enabled(features.StrictIPCIDRValidation)
	return f.Passes(func() { f.Add(validation.IsValidIPForLegacyField(f.Path, text, strict, nil)...) })
}

// CIDR requires an address range, with the tolerance of IP.
func (f Field) CIDR(text string) bool {
	strict := f.Enabled(features.StrictIPCIDRValidation)
	return f.Passes(func() { f.Add(validation.IsValidCIDRForLegacyField(f.Path, text, strict, nil)...) })
}

// Labels checks the keys and values of labels.
func (f Field) Labels(labels map[string]string) {
	f.Add(metavalidation.ValidateLabels(labels, f.Path)...)
}

// Annotations checks the keys and the total size of annotations.
func (f Field) Annotations(annotations map[string]string) {
	f.Add(apivalidation.ValidateAnnotations(annotations, f.Path)...)
}

// Selector checks a label selector, which may be nil.
func (f Field) Selector(selector *metav1.LabelSelector) {
	f.Add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, f.Path)...)
}
