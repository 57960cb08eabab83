package apiserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
)

// A quantity such as "1e-2000000000" takes hours and gigabytes to parse or compare, and the parser has
// no hook. Yet "1e54321" is also a fine commit hash in a label. So each suspect is spoilt, and the body
// is decoded on trial: if a quantity then fails to parse, a suspect was one.

const (
	longestExponent = 4 // digits
	longestNumber   = 1000
)

// spoilHugeNumbers returns a copy of the same length in which they are no numbers, or nil if there are none.
func spoilHugeNumbers(body []byte) (spoilt []byte) {
	digits, limit := 0, longestNumber
	for i, c := range body {
		switch {
		case '0' <= c && c <= '9':
			if digits++; digits == limit+1 {
				if spoilt == nil {
					spoilt = bytes.Clone(body)
				}
				spoilt[i] = '!'
			}
		case c == 'e' || c == 'E':
			digits, limit = 0, longestExponent
		case (c == '+' || c == '-') && digits == 0: // the exponent's sign
		default:
			digits, limit = 0, longestNumber
		}
	}
	return spoilt
}

// checkQuantities looks at a body or a patch, in JSON or protobuf, for an object of the type that newObject makes.
func (s *Server) checkQuantities(body []byte, contentType string, newObject func() runtime.Object) error {
	spoilt := spoilHugeNumbers(body)
	var huge bool
	switch {
	case spoilt == nil:
	case strings.Contains(contentType, "protobuf"):
		_, _, err := s.codecs.UniversalDeserializer().Decode(spoilt, nil, newObject())
		huge = errors.Is(err, resource.ErrFormatWrong)
	case !json.Valid(spoilt):
		huge = json.Valid(body) // it was a bare number
	case strings.Contains(contentType, "json-patch"):
		huge = slices.ContainsFunc(patchedParts(spoilt), func(part []byte) bool { return hasBadQuantity(part, newObject()) })
	default:
		huge = hasBadQuantity(spoilt, newObject())
	}
	if huge {
		return apierrors.NewBadRequest("a quantity is malformed or out of range: it may have 1000 digits, and its exponent 4")
	}
	return nil
}

func hasBadQuantity(document []byte, into runtime.Object) bool {
	return errors.Is(json.Unmarshal(document, into), resource.ErrFormatWrong)
}

// patchedParts returns, for each spoilt value of a JSON patch, a document that has it at its path.
func patchedParts(patch []byte) (parts [][]byte) {
	var operations []struct {
		Path  string
		Value json.RawMessage
	}
	_ = json.Unmarshal(patch, &operations) // the handler reports what is wrong with it
	for _, op := range operations {
		if !bytes.ContainsRune(op.Value, '!') {
			continue
		}
		var opening, closing []byte
		for _, step := range strings.Split(op.Path, "/")[1:] {
			if strings.Trim(step, "-0123456789") == "" {
				opening, closing = append(opening, '['), append(closing, ']')
				continue
			}
			name, _ := json.Marshal(step)
			opening, closing = append(append(append(opening, '{'), name...), ':'), append(closing, '}')
		}
		slices.Reverse(closing)
		parts = append(parts, slices.Concat(opening, op.Value, closing))
	}
	return parts
}
