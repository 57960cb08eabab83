package job

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// An indexSet is a set of completion indexes, as ascending spans that do not touch. Its cost depends on the number of
// spans, and not on the number of indexes.
type indexSet []span

type span struct{ first, last int }

// parseIndexes reads a text such as "1,3-5". It leaves out what is malformed, or not below limit.
func parseIndexes(text string, limit int) indexSet {
	var spans []span
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		last = min(last, limit-1)
		if firstErr == nil && lastErr == nil && first <= last {
			spans = append(spans, span{first, last})
		}
	}
	return merge(spans)
}

func merge(spans []span) (set indexSet) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, next := range spans {
		if end := len(set) - 1; end >= 0 && next.first <= set[end].last+1 {
			set[end].last = max(set[end].last, next.last)
		} else {
			set = append(set, next)
		}
	}
	return set
}

func (s indexSet) with(indexes []int) indexSet {
	spans := slices.Clone(s)
	for _, index := range indexes {
		spans = append(spans, span{index, index})
	}
	return merge(spans)
}

func (s indexSet) union(other indexSet) indexSet { return merge(slices.Concat(s, other)) }

func (s indexSet) has(index int) bool {
	i, _ := slices.BinarySearchFunc(s, index, func(candidate span, index int) int {
		return cmp.Compare(candidate.last, index)
	})
	return i < len(s) && s[i].first <= index
}

func (s indexSet) count() (n int) {
	for _, part := range s {
		n += part.last - part.first + 1
	}
	return n
}

func (s indexSet) countShared(other indexSet) int {
	return s.count() + other.count() - s.union(other).count()
}

// missing yields the indexes below limit that are not in the set, lowest first.
func (s indexSet) missing(limit int) iter.Seq[int] {
	return func(yield func(int) bool) {
		rest := s
		for index := 0; index < limit; index++ {
			if len(rest) > 0 && rest[0].first == index {
				index, rest = rest[0].last, rest[1:]
			} else if !yield(index) {
				return
			}
		}
	}
}

// String writes three or more indexes in a row as a range.
func (s indexSet) String() string {
	parts := make([]string, len(s))
	for i, part := range s {
		switch part.last - part.first {
		case 0:
			parts[i] = strconv.Itoa(part.first)
		case 1:
			parts[i] = fmt.Sprintf("%d,%d", part.first, part.last)
		default:
			parts[i] = fmt.Sprintf("%d-%d", part.first, part.last)
		}
	}
	return strings.Join(parts, ",")
}
