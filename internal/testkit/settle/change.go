package settle

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
)

// A Key names an object.
type Key struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// String returns the name in the form that setpointtest's methods accept.
func (k Key) String() string { return path.Join(k.Namespace, k.Resource.String(), k.Name) }

// IsSecret reports whether the object's data must stay out of messages.
func (k Key) IsSecret() bool { return k.Resource == schema.GroupResource{Resource: "secrets"} }

// An Entry is the latest state of an object.
type Entry struct {
	Key
	// Object is nil once the object is deleted. It is shared, and must not be changed.
	Object runtime.Object
	// Writers are all users who have written the object. StatusWriters are those who used its status subresource.
	Writers, StatusWriters []string

	revision uint64
}

// A Change is a write that changed something. Old is nil for a new object, and New for a removed one.
type Change struct {
	Key
	Writer   string
	Old, New runtime.Object
}

// String names the writer, the object, and the first few fields that changed.
func (c Change) String() string {
	switch {
	case c.Old == nil:
		return fmt.Sprintf("%s created %s", c.Writer, c.Key)
	case c.New == nil:
		return fmt.Sprintf("%s deleted %s", c.Writer, c.Key)
	}
	const shown = 3
	old, cur := fieldpaths.Of(c.Old), fieldpaths.Of(c.New)
	var fields []string
	for i, path := range fieldpaths.Differing(old, cur) {
		if i == shown {
			fields = append(fields, "and more")
			break
		}
		fields = append(fields,
			fmt.Sprintf("%s from %s to %s", path, old.Show(path, c.IsSecret()), cur.Show(path, c.IsSecret())))
	}
	return fmt.Sprintf("%s changed %s: %s", c.Writer, c.Key, cmp.Or(strings.Join(fields, ", "), "metadata.managedFields"))
}
