package job

import (
	"slices"
	"testing"
)

func FuzzIndexes(f *testing.F) {
	f.Add("1,3-5,4-9,x,-2,9223372036854775807", uint16(8))
	f.Fuzz(func(t *testing.T, text string, limit uint16) {
		set := parseIndexes(text, int(limit))
		if again := parseIndexes(set.String(), int(limit)); !slices.Equal(again, set) {
			t.Errorf("%v came back as %v", set, again)
		}
		if missing := len(slices.Collect(set.missing(int(limit)))); set.count()+missing != int(limit) {
			t.Errorf("%v has %d indexes and lacks %d, of %d", set, set.count(), missing, limit)
		}
	})
}
