package check

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// An Integer is a whole number of the API.
type Integer interface{ ~int | ~int32 | ~int64 }

// Min requires at least low.
func Min[N Integer](f Field, n, low N) bool {
	if n < low {
		f.Invalid(n, fmt.Sprintf("must be greater than or equal to %d", low))
	}
	return n >= low
}

// MinIfSet is Min for an optional number.
func MinIfSet[N Integer](f Field, n *N, low N) bool { return n == nil || Min(f, *n, low) }

// Range requires at least low and at most high.
func Range[N Integer](f Field, n, low, high N) bool {
	ok := low <= n && n <= high
	if !ok {
		f.Invalid(n, fmt.Sprintf("must be between %d and %d, inclusive", low, high))
	}
	return ok
}

// RangeIfSet is Range for an optional number.
func RangeIfSet[N Integer](f Field, n *N, low, high N) bool {
	return n == nil || Range(f, *n, low, high)
}

// Port requires a port number.
func (f Field) Port(port int32) bool { return Range(f, port, 1, 65535) }

// PortOrName requires a port number or the name of a port.
func (f Field) PortOrName(port intstr.IntOrString) bool {
	if port.Type == intstr.String {
		return f.Is(port.StrVal, validation.IsValidPortName)
	}
	return f.Port(port.IntVal)
}

// CountOrPercent requires a number that is not negative, or a text such as "150%". It returns the
// number in either, and 0 for a malformed text.
func (f Field) CountOrPercent(value intstr.IntOrString) int {
	if value.Type == intstr.Int {
		Min(f, value.IntVal, 0)
		return int(value.IntVal)
	}
	if !f.Is(value.StrVal, validation.IsValidPercent) {
		return 0
	}
	percent, err := strconv.Atoi(strings.TrimSuffix(value.StrVal, "%"))
	f.Must(err == nil, value.StrVal, "is too large")
	return percent
}

// CountOrShare is CountOrPercent with at most "100%".
func (f Field) CountOrShare(value intstr.IntOrString) int {
	n := f.CountOrPercent(value)
	f.Must(value.Type == intstr.Int || n <= 100, value, "must not be greater than 100%")
	return n
}

// NotNegative requires a quantity of at least zero.
func (f Field) NotNegative(q resource.Quantity) bool {
	return f.Must(q.Sign() >= 0, q.String(), "must be greater than or equal to 0")
}

// Positive requires a quantity above zero.
func (f Field) Positive(q resource.Quantity) bool {
	return f.Must(q.Sign() > 0, q.String(), "must be greater than zero")
}
