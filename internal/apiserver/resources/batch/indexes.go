package batch

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type interval struct{ first, last int32 }

// indexes are ascending intervals, written as "1,3-5".
type indexes []interval

func parseIndexes(text string, completions int32) (parsed indexes, err error) {
	if text == "" {
		return nil, nil
	}
	previous := int32(-1)
	for part := range strings.SplitSeq(text, ",") {
		bounds := strings.SplitN(part, "-", 2)
		var next interval
		for i, bound := range bounds {
			n, err := strconv.ParseInt(bound, 10, 32)
			switch index := int32(n); {
			case err != nil:
				return nil, fmt.Errorf("%q is neither an index nor a range of indexes", part)
			case index >= completions:
				return nil, fmt.Errorf("the index %d is not below spec.completions", index)
			case index <= previous:
				return nil, fmt.Errorf("the index %d is out of order", index)
			}
			previous = int32(n)
			next.last = previous
			if i == 0 {
				next.first = previous
			}
		}
		parsed = append(parsed, next)
	}
	return parsed, nil
}

// validateIndexes returns no indexes for a malformed text.
func validateIndexes(at check.Field, text string, completions int32) indexes {
	parsed, err := parseIndexes(text, completions)
	if err != nil {
		at.Invalid(text, err.Error())
	}
	return parsed
}

func (x indexes) count() (n int32) {
	for _, span := range x {
		n += span.last - span.first + 1
	}
	return n
}

func (x indexes) overlaps(y indexes) bool {
	for len(x) > 0 && len(y) > 0 {
		switch {
		case x[0].last < y[0].first:
			x = x[1:]
		case y[0].last < x[0].first:
			y = y[1:]
		default:
			return true
		}
	}
	return false
}
