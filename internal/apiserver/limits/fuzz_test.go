package limits

import (
	"encoding/json"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func FuzzNesting(f *testing.F) {
	f.Add(`{"a":["\"[",{"b":"\\"}]}`, uint8(2))
	f.Fuzz(func(t *testing.T, text string, spare uint8) {
		wrapping := maxBodyDepth - int(spare%8)
		body := strings.Repeat("[", wrapping) + text + strings.Repeat("]", wrapping)
		refused := checkNesting([]byte(body)) != nil
		if !json.Valid([]byte(body)) {
			return
		}
		depth, deepest, tokens := 0, 0, json.NewDecoder(strings.NewReader(body))
		tokens.UseNumber()
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			if token == json.Delim('[') || token == json.Delim('{') {
				depth++
			} else if _, closes := token.(json.Delim); closes {
				depth--
			}
			deepest = max(deepest, depth)
		}
		if refused != (deepest > maxBodyDepth) {
			t.Errorf("%d levels: refused %t", deepest, refused)
		}
	})
}

func FuzzAliases(f *testing.F) {
	f.Add([]byte("a: &a [x, x]\nb: &b [*a, *a]\nc: {<<: &d {e: *b}, f: *d}"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if checkAliases(body) != nil {
			return
		}
		const longestEscape = 6
		if expanded, _ := yaml.YAMLToJSON(body); len(expanded) > longestEscape*max(MaxRequestBytes, len(body)) {
			t.Errorf("%d bytes passed, and expand to %d", len(body), len(expanded))
		}
	})
}
