// Package quantity keeps huge numbers away from Kubernetes' parser of quantities.
//
// A quantity such as "1e-2000000000" takes hours and gigabytes to parse or compare. The parser has no limit and no
// hook, and cannot be interrupted. Yet "1e54321" is also a fine commit hash in a label, so only the Go type that a
// document is decoded into can tell which of its strings to refuse.
//
// Text from a user must go through [Parse] in place of resource.ParseQuantity, and a document through [CheckJSON] or
// a [Checker] before it is decoded into a type that has quantities.
package quantity

import (
	"errors"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// maxDigits is far beyond any real amount. The cost of printing a quantity grows with the square of its digits.
const maxDigits = 100

// ErrOutOfRange is the cause of every refusal.
var ErrOutOfRange = errors.New("the quantity is out of range: written out, it may have 100 digits")

// Parse is resource.ParseQuantity for text that is not trusted.
func Parse(text string) (resource.Quantity, error) {
	if isHuge(text) {
		return resource.Quantity{}, ErrOutOfRange
	}
	return resource.ParseQuantity(text)
}

// isHuge leaves it to the parser to say whether the text is a quantity at all.
func isHuge(text string) bool {
	room := int64(maxDigits - len(text))
	if room < 0 {
		return true
	}
	e := strings.LastIndexAny(text, "eE")
	if e < 0 {
		return false
	}
	exponent, err := strconv.ParseInt(text[e+1:], 10, 64)
	return err == nil && (exponent > room || exponent < -room)
}
