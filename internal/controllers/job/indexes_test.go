package job

import (
	"slices"
	"testing"
)

func TestIndexesAreReadAndWrittenAsUpstreamSpellsThem(t *testing.T) {
	for _, c := range []struct {
		text string
		add  []int
		want string
	}{
		{"", nil, ""},
		{"", []int{3, 1, 3}, "1,3"},
		{"1", []int{2}, "1,2"},
		{"1,3-5,7", []int{2}, "1-5,7"},
		{"0-3,8-20,30", nil, "0-3,8,9"},
		{"x,-1,5-2,4-,2", nil, "2"},
	} {
		if got := parseIndexes(c.text, 10).with(c.add).String(); got != c.want {
			t.Errorf("%q with %v: got %q, want %q", c.text, c.add, got, c.want)
		}
	}
}

func TestIndexSetsAgreeWithBitMasks(t *testing.T) {
	const limit = 7
	members := func(mask int) (indexes []int) {
		for index := range limit {
			if mask>>index&1 == 1 {
				indexes = append(indexes, index)
			}
		}
		return indexes
	}
	for mask := range 1 << limit {
		set := parseIndexes(indexSet{}.with(members(mask)).String(), limit)
		if got := slices.Collect(set.missing(limit)); !slices.Equal(got, members(^mask)) {
			t.Errorf("%v misses %v", set, got)
		}
		for index := range limit {
			if set.has(index) != slices.Contains(members(mask), index) {
				t.Errorf("%v is wrong about %d", set, index)
			}
		}
		for other := range 1 << limit {
			if got := set.countShared(indexSet{}.with(members(other))); got != len(members(mask&other)) {
				t.Errorf("%v shares %d with %v", set, got, members(other))
			}
		}
	}
}
