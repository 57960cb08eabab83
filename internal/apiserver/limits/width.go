package limits

import (
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxEntries is for one map or list. Computing their managedFields takes time by the square of their number.
// The lists of custom resources are exempt, since by default those are owned as a whole.
const maxEntries = 50_000

// mayBeTooWide spares ordinary bodies the check: an entry takes two bytes at least.
func mayBeTooWide(body []byte) bool { return len(body) > 2*maxEntries }

func checkWidthInJSON(body []byte, withLists bool) error {
	if !mayBeTooWide(body) {
		return nil
	}
	var document any
	_ = json.Unmarshal(body, &document) // the handler reports what is wrong with it
	return checkWidth(reflect.ValueOf(document), withLists)
}

func checkWidth(v reflect.Value, withLists bool) error {
	if isTooWide(v, withLists) {
		return apierrors.NewBadRequest(fmt.Sprintf("a map or a list has more than %d entries", maxEntries))
	}
	return nil
}

func isTooWide(v reflect.Value, withLists bool) (found bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return isTooWide(v.Elem(), withLists)
	case reflect.Struct:
		for i := 0; i < v.NumField() && !found; i++ {
			found = v.Field(i).CanInterface() && isTooWide(v.Field(i), withLists)
		}
	case reflect.Map:
		found = v.Len() > maxEntries
		for entries := v.MapRange(); !found && entries.Next(); {
			found = isTooWide(entries.Value(), withLists)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return false
		}
		found = withLists && v.Len() > maxEntries
		for i := 0; i < v.Len() && !found; i++ {
			found = isTooWide(v.Index(i), withLists)
		}
	}
	return found
}
