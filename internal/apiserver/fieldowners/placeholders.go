package fieldowners

import (
	"bytes"
	"strings"
)

// A placeholder stands for a list's key whose value differs from object to object. Without placeholders, the Pods of
// each owner would have a shape of their own, and so would each Pod that gets an address.
type placeholder byte

const (
	noPlaceholder placeholder = iota
	ownerPlaceholder
	addressPlaceholder
)

// openings begin such a key in FieldsV1, and a backslash ends its value.
var openings = [...][]byte{ownerPlaceholder: []byte(`"k:{\"uid\":\"`), addressPlaceholder: []byte(`"k:{\"ip\":\"`)}

func placeholderFor(key string) placeholder {
	return map[string]placeholder{"uid": ownerPlaceholder, "ip": addressPlaceholder}[key]
}

// placeholders are their values in one write. Each has one value at most, since the order of two would depend on them.
type placeholders [len(openings)]string

// fill reports whether the placeholder can stand for the value.
func (b *placeholders) fill(which placeholder, value string) bool {
	if b[which] == "" && !strings.ContainsFunc(value, needsEscape) {
		b[which] = value
	}
	return b[which] == value && value != ""
}

func needsEscape(r rune) bool {
	return !strings.ContainsRune("-.:", r) && (r < '0' || r > '9') && (r < 'a' || r > 'z')
}

// appendTemplate appends fields with each placeholder's number in the place of its value. JSON has no such bytes.
func (b *placeholders) appendTemplate(to, fields []byte) (_ []byte, ok bool) {
	for {
		which, at := noPlaceholder, len(fields)
		for candidate := ownerPlaceholder; candidate <= addressPlaceholder; candidate++ {
			if i := bytes.Index(fields[:at], openings[candidate]); i >= 0 {
				which, at = candidate, i
			}
		}
		if which == noPlaceholder {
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

// filledIn undoes appendTemplate.
func (b *placeholders) filledIn(template []byte) []byte {
	for which := ownerPlaceholder; which <= addressPlaceholder; which++ {
		if bytes.IndexByte(template, byte(which)) >= 0 {
			template = bytes.ReplaceAll(template, []byte{byte(which)}, []byte(b[which]))
		}
	}
	return template
}
