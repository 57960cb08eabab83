package limits

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// The patch libraries cannot be interrupted, and a patch of a long list can keep them busy for many minutes.
// So the work is estimated first. Both limits amount to about two seconds.
const (
	// maxMergedItems is for the items of a list and of its patch together. The work grows with their square.
	maxMergedItems = 5000
	// maxMovedItems is for a JSON patch, which copies a whole list to add or remove one item.
	maxMovedItems = 200_000_000
)

// checkJSONPatchCost estimates the worst case, in which all values of the object and the patch are items of one list.
func (c *BodyChecker) checkJSONPatchCost(ctx context.Context, patch []byte, info *request.RequestInfo) error {
	const maxItems = MaxRequestBytes / len("0,")
	if bytes.Count(patch, []byte("{"))*maxItems <= maxMovedItems {
		return nil
	}
	var operations []struct {
		Path string `json:"path"`
		From string `json:"from"`
	}
	_ = json.Unmarshal(patch, &operations) // the handler reports what is wrong with it
	onLists := 0
	for _, op := range operations {
		if endsInIndex(op.Path) || endsInIndex(op.From) {
			onLists++
		}
	}
	items := bytes.Count(patch, []byte(",")) + bytes.Count(c.currentJSON(ctx, info), []byte(","))
	if onLists*items > maxMovedItems {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"the JSON patch has %d operations on items of lists, and an object of this size takes %d: split it",
			onLists, maxMovedItems/items))
	}
	return nil
}

func endsInIndex(pointer string) bool {
	last := pointer[strings.LastIndexByte(pointer, '/')+1:]
	return last != "" && strings.Trim(last, "+-0123456789") == ""
}

// checkMergeCost estimates the cost of a strategic merge patch. Empty is an empty object of the patched kind.
func (c *BodyChecker) checkMergeCost(ctx context.Context, patch []byte, info *request.RequestInfo, empty runtime.Object) error {
	const limit = maxMergedItems * maxMergedItems
	lists := bytes.Count(patch, []byte("["))
	if lists == 0 {
		return nil
	}
	// A rough bound spares ordinary patches the rest.
	if stored := c.Cache.Get(reflect.TypeOf(empty), namespaceOf(info), info.Name); stored != nil {
		longest := 1 + bytes.Count(patch, []byte(",")) + longestSlice(reflect.ValueOf(stored))
		if longest < maxMergedItems && lists*longest*longest <= limit {
			return nil
		}
	}
	var current, changes map[string]any
	_ = json.Unmarshal(c.currentJSON(ctx, info), &current)
	_ = json.Unmarshal(patch, &changes) // the handler reports what is wrong with it
	fields, err := strategicpatch.NewPatchMetaFromStruct(empty)
	if err != nil {
		return err
	}
	root := &mergeNode{}
	root.merge(current, fields)
	if root.merge(changes, fields) > limit {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"a strategic merge patch can merge lists of %d items: use an update, an apply or another type of patch",
			maxMergedItems))
	}
	return nil
}

// A mergeNode is a place in an object, and remembers how long the list there has become.
type mergeNode struct {
	items    int
	children map[string]*mergeNode // by field name or merge key
}

func (n *mergeNode) child(key string) *mergeNode {
	if n.children == nil {
		n.children = map[string]*mergeNode{}
	}
	if n.children[key] == nil {
		n.children[key] = &mergeNode{}
	}
	return n.children[key]
}

// merge adds the lists of a document, and returns what merging them with those before would cost.
func (n *mergeNode) merge(document map[string]any, fields strategicpatch.LookupPatchMeta) (cost int) {
	for key, value := range document {
		name := key[strings.IndexByte(key, '/')+1:] // without a directive, such as $setElementOrder/
		switch value := value.(type) {
		case map[string]any:
			if inner, _, err := fields.LookupPatchMetadataForStruct(name); err == nil {
				cost += n.child(name).merge(value, inner)
			}
		case []any:
			inner, how, err := fields.LookupPatchMetadataForSlice(name)
			if err == nil && (name != key || slices.Contains(how.GetPatchStrategies(), "merge")) {
				cost += n.child(name).mergeList(value, how.GetPatchMergeKey(), inner)
			}
		}
	}
	return cost
}

func (n *mergeNode) mergeList(items []any, mergeKey string, fields strategicpatch.LookupPatchMeta) int {
	n.items += len(items)
	cost := n.items * n.items
	for _, item := range items {
		if object, ok := item.(map[string]any); ok {
			cost += n.child(fmt.Sprint(object[mergeKey])).merge(object, fields)
		}
	}
	return cost
}

// longestSlice skips maps, since the built-in kinds have no lists to merge inside them.
func longestSlice(v reflect.Value) (longest int) {
	switch v.Kind() {
	case reflect.Pointer:
		return longestSlice(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				longest = max(longest, longestSlice(field))
			}
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return 0
		}
		for i := range v.Len() {
			longest = max(longest, v.Len(), longestSlice(v.Index(i)))
		}
	}
	return longest
}

// currentJSON returns the object that a request is about, or nothing if that cannot be had.
func (c *BodyChecker) currentJSON(ctx context.Context, info *request.RequestInfo) []byte {
	if !info.IsResourceRequest || info.Name == "" {
		return nil
	}
	namespace := namespaceOf(info)
	current, _ := c.Client.CoreV1().RESTClient().Get().SetHeader("Accept", runtime.ContentTypeJSON).
		AbsPath(path.Join(info.APIPrefix, info.APIGroup, info.APIVersion)).
		NamespaceIfScoped(namespace, namespace != "").Resource(info.Resource).Name(info.Name).DoRaw(ctx)
	return current
}

// namespaceOf is empty for a Namespace itself, which the library takes to be in its own.
func namespaceOf(info *request.RequestInfo) string {
	if info.APIGroup == "" && info.Resource == "namespaces" {
		return ""
	}
	return info.Namespace
}
