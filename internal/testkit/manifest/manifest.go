// Package manifest reads Kubernetes objects from text, files, folders and kustomizations.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// Read returns the objects of a file, or of all YAML and JSON files under a folder. A folder that has a
// kustomization is built instead, as by "kubectl apply -k".
func Read(root string) (objects []*unstructured.Unstructured, err error) {
	if root, err = filepath.EvalSymlinks(root); err != nil {
		return nil, err
	}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var text []byte
		switch {
		case err != nil:
			return err
		case entry.IsDir() && isKustomization(path):
			text, err = kustomize(path)
		case entry.IsDir() || path != root && !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)):
			return nil
		default:
			text, err = os.ReadFile(path)
		}
		var found []*unstructured.Unstructured
		if err == nil {
			found, err = Parse(text)
		}
		objects = append(objects, found...)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if err == nil && len(objects) == 0 {
		err = fmt.Errorf("%s holds no objects", root)
	}
	return objects, err
}

func isKustomization(folder string) bool {
	return slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
		_, err := os.Stat(filepath.Join(folder, name))
		return err == nil
	})
}

// kustomizing serializes builds, because kustomize keeps its schema in package variables.
var kustomizing sync.Mutex

func kustomize(folder string) ([]byte, error) {
	kustomizing.Lock()
	defer kustomizing.Unlock()
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), folder)
	if err != nil {
		return nil, err
	}
	return built.AsYaml()
}

// Parse returns the objects in a YAML or JSON stream. It unpacks lists.
func Parse(text []byte) (objects []*unstructured.Unstructured, err error) {
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop)), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		if len(document) == 0 || string(document) == "null" {
			continue
		}
		found, err := unpack(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		objects = append(objects, found...)
	}
}

var errNoObject = errors.New("it is not an object with an apiVersion and a kind")

func unpack(document []byte) ([]*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	if obj.UnmarshalJSON(document) != nil { // The library's error could quote a Secret's data.
		return nil, errNoObject
	}
	return flatten(obj)
}

func flatten(obj *unstructured.Unstructured) (objects []*unstructured.Unstructured, err error) {
	if obj.GetAPIVersion() == "" || obj.GetKind() == "" {
		return nil, errNoObject
	}
	if !obj.IsList() {
		return []*unstructured.Unstructured{obj}, nil
	}
	number := 0
	err = obj.EachListItem(func(listed runtime.Object) error {
		number++
		item := listed.(*unstructured.Unstructured)
		// The items of a typed list, such as a PodList from a server, have no kind of their own.
		if kind, typed := strings.CutSuffix(obj.GetKind(), "List"); typed && item.GetKind()+item.GetAPIVersion() == "" {
			item.SetAPIVersion(obj.GetAPIVersion())
			item.SetKind(kind)
		}
		found, err := flatten(item)
		objects = append(objects, found...)
		if err != nil {
			return fmt.Errorf("item %d: %w", number, err)
		}
		return nil
	})
	return objects, err
}
