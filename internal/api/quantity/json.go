package quantity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// CheckJSON refuses a document that has a huge quantity if it is decoded into the given type. The document may also
// be a merge patch for that type. Whatever else is wrong with it is left to the decoder.
func CheckJSON(document []byte, into reflect.Type) error {
	if !MayBeIn(document) {
		return nil
	}
	return shapeOf(into).checkJSON(document)
}

func (s *shape) checkJSON(document []byte) error {
	if s == nil {
		return nil
	}
	tokens := json.NewDecoder(bytes.NewReader(document))
	tokens.UseNumber()
	if err := s.checkValue(tokens, nil); errors.Is(err, ErrOutOfRange) {
		return err
	}
	return nil
}

// checkValue goes by tokens, since a decoder also parses the values that a repeated key replaces.
func (s *shape) checkValue(tokens *json.Decoder, path []string) error {
	if s == nil {
		return tokens.Decode(new(json.RawMessage))
	}
	token, err := tokens.Token()
	if err != nil {
		return err
	}
	if _, opens := token.(json.Delim); !opens {
		if s.isQuantity && isHuge(strings.TrimSpace(fmt.Sprint(token))) {
			return fmt.Errorf("%.200q: %w", strings.Join(path, "."), ErrOutOfRange)
		}
		return nil
	}
	for tokens.More() {
		inner, at := s, path
		if token == json.Delim('{') {
			key, err := tokens.Token()
			if err != nil {
				return err
			}
			name, _ := key.(string)
			inner, at = s.child(name), append(path, name) // siblings reuse the array, since a path is only read during the call
		}
		if err := inner.checkValue(tokens, at); err != nil {
			return err
		}
	}
	_, err = tokens.Token()
	return err
}

// MayBeIn is false if no string or number of a JSON document could be a huge quantity. It is quick, allocates nothing,
// and is false for nearly all real documents.
func MayBeIn(document []byte) bool {
	digits := 0 // and points, in a row
	for i, c := range document {
		if isDigit(c) || c == '.' {
			digits++
			if digits > maxDigits/2 {
				return true
			}
			continue
		}
		switch c {
		case 'e', 'E':
			beginsWord := i == digits || !isLetter(document[i-digits-1])
			if beginsWord && isLongExponent(document[i+1:]) {
				return true
			}
		case '\\':
			if mayHideNumber(document[i+1:]) {
				return true
			}
		}
		digits = 0
	}
	return false
}

// isLongExponent reports whether the text begins with two digits or more, and the word ends with them.
func isLongExponent(text []byte) bool {
	if len(text) > 0 && (text[0] == '+' || text[0] == '-') {
		text = text[1:]
	}
	digits := 0
	for digits < len(text) && isDigit(text[digits]) {
		digits++
	}
	return digits >= 2 && (digits == len(text) || !isLetter(text[digits]) && text[digits] != '-')
}

// mayHideNumber reports whether the text after a backslash is a code point, other than those that Go always escapes.
func mayHideNumber(escape []byte) bool {
	switch string(escape[:min(len(escape), len("u0000"))]) {
	case "u003c", "u003e", "u0026":
		return false
	}
	return len(escape) > 0 && escape[0] == 'u'
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
