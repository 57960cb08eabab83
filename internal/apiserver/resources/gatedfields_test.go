package resources_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// gatedGroups are the packages of k8s.io/api whose gated fields are checked here.
var gatedGroups = []string{
	"apps/v1", "autoscaling/v2", "batch/v1", "certificates/v1", "coordination/v1", "core/v1", "node/v1", "policy/v1",
	"rbac/v1", "scheduling/v1", "storage/v1",
}

// neverDropped matches the gated fields that upstream keeps, or refuses, whatever their gate says.
var neverDropped = regexp.MustCompile(`VolumeClaimTemplates?\.|InlineVolumeSpec\.|Statuses\.StopSignal$|Status\.Resize$|` +
	`(Status(es)?|Spec)\.Resources\.Claims$|CSIDriver\.Spec\.StorageCapacity$`)

var gateTag = regexp.MustCompile(`\+featureGate=(\w+)`)

// libraryGates reads the gate of each field, by "PACKAGE.TYPE.FIELD", from the comments in the library's source.
func libraryGates(t *testing.T) map[string]features.Feature {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	if err != nil {
		t.Fatal(err)
	}
	gates := map[string]features.Feature{}
	for _, group := range gatedGroups {
		source := filepath.Join(strings.TrimSpace(string(dir)), group, "types.go")
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		var owner string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				owner = "k8s.io/api/" + group + "." + node.Name.Name
			case *ast.Field:
				if tag := gateTag.FindStringSubmatch(node.Doc.Text()); tag != nil {
					// One tag names a gate that never existed.
					gate := strings.Replace(tag[1], "PodCertificateProjection", string(features.PodCertificateRequest), 1)
					gates[owner+"."+node.Names[0].Name] = features.Feature(gate)
				}
			}
		}
	}
	return gates
}

// eachGated visits the path of each gated field below a type. The path leaves out pointers and lists.
func eachGated(t reflect.Type, path []string, gates map[string]features.Feature, visit func([]string, features.Feature)) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || !strings.HasPrefix(t.PkgPath(), "k8s.io/api/") {
		return
	}
	for f := range t.Fields() {
		below := append(slices.Clip(path), f.Name)
		if gate, gated := gates[t.PkgPath()+"."+t.Name()+"."+f.Name]; gated {
			visit(below, gate)
		}
		eachGated(f.Type, below, gates, visit)
	}
}

// fill gives the field at a path, and all that is above it, a value.
func fill(v reflect.Value, path []string) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), path)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), path)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case reflect.String:
		v.SetString("x")
	case reflect.Struct:
		if len(path) > 0 {
			fill(v.FieldByName(path[0]), path[1:])
		}
	}
}

func isFilled(v reflect.Value, path []string) bool {
	switch {
	case v.IsZero() || len(path) == 0:
		return !v.IsZero()
	case v.Kind() == reflect.Pointer:
		return isFilled(v.Elem(), path)
	case v.Kind() == reflect.Slice:
		return v.Len() > 0 && isFilled(v.Index(0), path)
	}
	return isFilled(v.FieldByName(path[0]), path[1:])
}

// allBut returns the newest version in which a gate is off by default, with all the other gates on.
func allBut(off features.Feature, gates map[string]features.Feature) features.Set {
	set := features.MustNew(features.Versions()[0])
	if set.Enabled(off) {
		set = features.MustNew(set.Version(), string(off)+"=false")
	}
	for _, version := range features.Versions() {
		if newer := features.MustNew(version); !newer.Enabled(off) {
			set = newer
		}
	}
	for _, gate := range gates {
		if gate != off {
			set = set.With(gate)
		}
	}
	return set.With(features.StatusWriteDrop)
}

func TestEachGatedFieldFollowsItsGate(t *testing.T) {
	gates, without, checked := libraryGates(t), map[features.Feature]features.Set{}, 0
	for _, group := range resources.Groups() {
		for _, declared := range group.Kinds {
			kind := reflect.Indirect(reflect.ValueOf(declared))
			if kind.Kind() != reflect.Struct || !kind.FieldByName("Drop").IsValid() {
				continue // another version of a kind, or one that is not stored
			}
			rule := kind.FieldByName("Drop")
			drop := func(at check.Field, obj reflect.Value) {
				if !rule.IsNil() {
					rule.Call([]reflect.Value{reflect.ValueOf(at), obj})
				}
			}
			objectType := rule.Type().In(1)
			eachGated(objectType, nil, gates, func(path []string, gate features.Feature) {
				name := objectType.Elem().Name() + "." + strings.Join(path, ".")
				if neverDropped.MatchString(name) {
					return
				}
				if _, known := without[gate]; !known {
					without[gate] = allBut(gate, gates)
				}
				filled := func() reflect.Value {
					obj := reflect.New(objectType).Elem()
					fill(obj, path)
					return obj
				}
				keeps := func(set features.Set) bool {
					obj := filled()
					check.DropAll(set, drop, obj)
					return isFilled(obj, path)
				}
				off := without[gate]
				if keeps(off) || !keeps(off.With(gate)) || !keeps(check.InUse(off, drop, filled())) {
					t.Errorf("%s must be dropped exactly when %s is off and the stored object does not use it", name, gate)
				}
				checked++
			})
		}
	}
	if checked < 500 {
		t.Errorf("only %d fields were checked", checked)
	}
}
