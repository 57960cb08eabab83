package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// An update replaces the whole object, so it would erase the fields that the Go type lacks: those of a newer
// CustomResourceDefinition or a newer server, or another controller's part of the status. Where there may be
// such fields, the edit is carried over to the JSON that the server has, and that is sent instead.

// mayLackFields reports whether the write is an update from a Go type that may not hold all of the object.
func (h *Handle) mayLackFields(w *Write) bool {
	if w.Verb != object.Update || w.Subresource == object.ScaleSubresource ||
		h.uses.Check(object.Get, w.Target.Resource, "") != nil {
		return false
	}
	if object.IsBuiltIn(w.Body) {
		return h.newerServer
	}
	_, metadataOnly := w.Body.(*metav1.PartialObjectMetadata)
	t := h.cache.Table(w.Target.Resource, w.Target.Namespace)
	return metadataOnly || t.HasUnknownFields() || t.IsRetired()
}

// keepUnknownFields completes the body of an update that needs it.
func (h *Handle) keepUnknownFields(ctx context.Context, w *Write) (err error) {
	defer object.RecoverInto(&err, "encoding the object")
	if h.mayLackFields(w) {
		w.RawBody, err = h.editStored(ctx, w)
	}
	return err
}

func (h *Handle) editStored(ctx context.Context, w *Write) ([]byte, error) {
	stored, err := h.client.Query(ctx, apiclient.Query{Of: w.Target})
	if err != nil {
		return nil, err
	}
	var whole, read, edited map[string]any
	err = errors.Join(utiljson.Unmarshal(stored, &whole), convertJSON(w.Read, &read), convertJSON(w.Body, &edited))
	if err != nil {
		return nil, err
	}
	if metadata, _ := whole["metadata"].(map[string]any); metadata["resourceVersion"] != w.Read.GetResourceVersion() {
		return nil, fmt.Errorf("%w: %s has changed", apiclient.ErrCacheBehind, DescribeRef(w.Target))
	}
	edited["apiVersion"], edited["kind"] = whole["apiVersion"], whole["kind"]
	return json.Marshal(editFields(whole, read, edited))
}

func convertJSON(obj object.Object, into *map[string]any) error {
	data, err := json.Marshal(obj)
	if err != nil {
		return err
	}
	return utiljson.Unmarshal(data, into)
}

// applyEdit makes to a JSON value the change from read to edited. Read is what the Go type holds of whole.
func applyEdit(whole, read, edited any) any {
	switch edited := edited.(type) {
	case map[string]any:
		fields, isObject := whole.(map[string]any)
		if known, _ := read.(map[string]any); isObject {
			return editFields(fields, known, edited)
		}
	case []any:
		items, _ := whole.([]any)
		if known, _ := read.([]any); len(known) == len(items) {
			return editItems(items, known, edited)
		}
	}
	return edited
}

func editFields(whole, read, edited map[string]any) map[string]any {
	for name := range read {
		if _, kept := edited[name]; !kept {
			delete(whole, name)
		}
	}
	for name, value := range edited {
		whole[name] = applyEdit(whole[name], read[name], value)
	}
	return whole
}

// editItems matches each item to an earlier one that is equal, or else to one with the same name or type.
func editItems(whole, read, edited []any) []any {
	taken := make([]bool, len(read))
	result, matched := slices.Clone(edited), make([]bool, len(edited))
	for _, same := range []func(a, b any) bool{reflect.DeepEqual, sameKey} {
		for i, item := range edited {
			for j := 0; j < len(read) && !matched[i]; j++ {
				if !taken[j] && same(read[j], item) {
					result[i], taken[j], matched[i] = applyEdit(whole[j], read[j], item), true, true
				}
			}
		}
	}
	return result
}

func sameKey(a, b any) bool {
	first, _ := a.(map[string]any)
	second, _ := b.(map[string]any)
	for _, key := range []string{"name", "type"} {
		if value, found := first[key].(string); found {
			return value == second[key]
		}
	}
	return false
}
