package manifest

import (
	"fmt"
	"testing"
)

func TestTheItemsOfAListAreObjectsToo(t *testing.T) {
	for text, want := range map[string]string{
		`{apiVersion: v1, kind: PodList, items: [{metadata: {name: a}}]}`:                          "[Pod] <nil>",
		`{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: NodeList, items: [{}, {}]}]}`: "[Node Node] <nil>",
		`{apiVersion: v1, kind: List, items: [{apiVersion: v1,
			kind: Pod}, {metadata: {name: kindless}}]}`: "[] document 1: item 2: " + errNoObject.Error(),
	} {
		objects, err := Parse([]byte(text))
		var kinds []string
		for _, obj := range objects {
			kinds = append(kinds, obj.GetKind())
		}
		if got := fmt.Sprint(kinds, " ", err); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
