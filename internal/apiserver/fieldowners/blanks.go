package fieldowners

import (
	"bytes"
	"strings"
)

// A blank stands for a list's key whose value differs from object to object. Without blanks, the Pods of
// each owner would have a shape of their own, and so would each Pod that gets an address.
type blank byte

const (
	noBlank blank = iota
	ownerBlank
	addressBlank
)

// openings begin such a key in FieldsV1, and a backslash ends its value.
var openings = [...][]byte{ownerBlank: []byte(`"k:{\"uid\":\"`), addressBlank: []byte(`"k:{\"ip\":\"`)}

func blankFor(key string) blank { return map[string]blank{"uid": ownerBlank, "ip": addressBlank}[key] }

// blanks are the values of one write. Each blank has one at most, since the order of two would depend on them.
type blanks [len(openings)]string

// fill reports whether the blank can stand for the value.
func (b *blanks) fill(which blank, value string) bool {
	if b[which] == "" && !strings.ContainsFunc(value, needsEscape) {
		b[which] = value
	}
	return b[which] == value && value != ""
}

func needsEscape(r rune) bool {
	return !strings.ContainsRune("-.:", r) && (r < '0' || r > '9') && (r < 'a' || r > 'z')
}

// appendBlanked appends fields with each blank's number in the place of its value. JSON has no such bytes.
func (b *blanks) appendBlanked(to, fields []byte) (_ []byte, ok bool) {
	for {
		which, at := noBlank, len(fields)
		for candidate := ownerBlank; candidate <= addressBlank; candidate++ {
			if i := bytes.Index(fields[:at], openings[candidate]); i >= 0 {
				which, at = candidate, i
			}
		}
		if which == noBlank {
			return append(to, fields...), true
		}
		at += len(openings[which])
		length := bytes.IndexByte(fields[at:], '\\')
		if length < 0 || !bytes.HasPrefix(fields[at+length:], []byte(`\"}"`)) {
			return to, false
		}
		if value := fields[at : at+length]; (length == 0 || b[which] != string(value)) && !b.fill(which, string(value)) {
			return to, false
		}
		to, fields = append(append(to, fields[:at]...), byte(which)), fields[at+length:]
	}
}

// filledIn undoes appendBlanked.
func (b *blanks) filledIn(blanked []byte) []byte {
	for which := ownerBlank; which <= addressBlank; which++ {
		if bytes.IndexByte(blanked, byte(which)) >= 0 {
			blanked = bytes.ReplaceAll(blanked, []byte{byte(which)}, []byte(b[which]))
		}
	}
	return blanked
}
