package batch

import "testing"

func FuzzIndexes(f *testing.F) {
	f.Add("0,2-4,7", int32(8))
	f.Add("0-2147483646", int32(2147483647))
	f.Fuzz(func(t *testing.T, text string, completions int32) {
		parsed, err := parseIndexes(text, completions)
		if err != nil || text == "" {
			return
		}
		if n := parsed.count(); n < 1 || n > completions || !parsed.overlaps(parsed) {
			t.Errorf("%q was read as %v, which are %d of %d", text, parsed, n, completions)
		}
	})
}
