package placement

import (
	"iter"

	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
)

// An indexKey is a label of a Pod or, if key is empty, its namespace. Every Pod also has the zero indexKey.
type indexKey struct{ key, value string }

func (l attributes) indexKeys() []indexKey {
	indexKeys := append(make([]indexKey, 0, len(l.labels)+2), indexKey{}, indexKey{value: l.namespace})
	for key, value := range l.labels {
		indexKeys = append(indexKeys, indexKey{key, value})
	}
	return indexKeys
}

// An index maps each indexKey to the items that are stored under it.
type index[T comparable] map[indexKey]sets.Set[T]

func (s index[T]) put(item T, indexKeys []indexKey) {
	for _, a := range indexKeys {
		if s[a] == nil {
			s[a] = sets.New[T]()
		}
		s[a].Insert(item)
	}
}

func (s index[T]) remove(item T, indexKeys []indexKey) {
	for _, a := range indexKeys {
		s[a].Delete(item)
		if len(s[a]) == 0 {
			delete(s, a)
		}
	}
}

func (s index[T]) find(indexKeys []indexKey, wanted func(T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, a := range indexKeys {
			for item := range s[a] {
				if wanted(item) && !yield(item) {
					return
				}
			}
		}
	}
}

// narrowest returns index keys such that each Pod in the scope has exactly one of them. Where there is a choice, it
// takes those under which the fewest items are stored.
func (s index[T]) narrowest(of scope) []indexKey {
	var best []indexKey
	least := -1
	consider := func(key string, values []string) {
		var indexKeys []indexKey
		size := 0
		for value := range sets.New(values...) {
			indexKeys, size = append(indexKeys, indexKey{key, value}), size+len(s[indexKey{key, value}])
		}
		if least < 0 || size < least {
			best, least = indexKeys, size
		}
	}
	requirements, selectable := of.pods.Requirements()
	if !selectable {
		return nil
	}
	for _, r := range requirements {
		if op := r.Operator(); op == selection.In || op == selection.Equals {
			consider(r.Key(), r.ValuesUnsorted())
		}
	}
	if of.namespaceSelector == nil {
		consider("", of.namespaces)
	}
	if least < 0 {
		return []indexKey{{}}
	}
	return best
}
