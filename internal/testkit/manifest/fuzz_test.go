package manifest

import "testing"

func FuzzParse(f *testing.F) {
	f.Add([]byte("apiVersion: v1\nkind: Pod\n---\n# nothing\n---\n{apiVersion: v1, kind: List, items: [{apiVersion: " +
		"v1, kind: Pod}]}"))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		objects, err := Parse(text)
		if err != nil && objects != nil {
			t.Errorf("got both %v and %v", objects, err)
		}
		for _, obj := range objects {
			if obj.GetAPIVersion() == "" || obj.GetKind() == "" {
				t.Errorf("%v passed for an object", obj)
			}
		}
	})
}
