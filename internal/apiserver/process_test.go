package apiserver_test

import (
	"errors"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// What the libraries have once all packages are initialised, and before any server has started.
var handlersAtImport, copyLimitAtImport = len(utilruntime.ErrorHandlers), jsonpatch.AccumulatedCopySizeLimit

func TestErrorHandlersStayAndDoNotSleepInABubble(t *testing.T) {
	serve(t, func(t *testing.T, _ *clustertest.Cluster) {
		began := time.Now()
		utilruntime.HandleError(errors.New("an error that the test expects"))
		if slept := time.Since(began); slept > 0 {
			t.Errorf("reporting an error took %v", slept)
		}
	})
	if handlersAtImport != 2 || len(utilruntime.ErrorHandlers) != 2 || copyLimitAtImport != 0 {
		t.Errorf("there were %d error handlers and are %d, and the limit on copies was %d",
			handlersAtImport, len(utilruntime.ErrorHandlers), copyLimitAtImport)
	}
}

var processWideCall = regexp.MustCompile(`^(klog|slog|log)\.(Set|Init)|^(flag|signal|expvar)\.|^os\.(Setenv|Unsetenv|Chdir|Exit)$|` +
	`^debug\.Set(GC|Memory|Max)|^http\.Handle(Func)?$|^(prometheus|legacyregistry)\.\w*Register$|MutableFeatureGate`)

// The test reads all of Setpoint's code that the public packages import.
func TestTheHostProgramIsLeftAlone(t *testing.T) {
	const module = "github.com/setpoint/setpoint"
	allowed := []string{ // docs/limits.md lists them
		"internal/apiserver/process.go: sets jsonpatch.AccumulatedCopySizeLimit",
		"internal/base/bubble/backoff.go: sets utilruntime.ErrorHandlers",
	}
	var found []string
	packages := []string{"", "/control"}
	for i := 0; i < len(packages); i++ {
		pkg, err := build.ImportDir("../.."+packages[i], 0)
		must(t, err)
		for _, imported := range pkg.Imports {
			if dir, own := strings.CutPrefix(imported, module); own && !slices.Contains(packages, dir) {
				packages = append(packages, dir)
			}
		}
		for _, name := range pkg.GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(pkg.Dir, name), nil, 0)
			must(t, err)
			for _, effect := range processWideEffects(file) {
				found = append(found, path.Join(".", packages[i], name)+": "+effect)
			}
		}
	}
	if slices.Sort(found); !slices.Equal(found, allowed) {
		t.Errorf("the effects on the whole process are:\n%s", strings.Join(found, "\n"))
	}
}

func processWideEffects(file *ast.File) (effects []string) {
	imported := map[string]bool{}
	for _, spec := range file.Imports {
		location, _ := strconv.Unquote(spec.Path.Value)
		imported[path.Base(strings.TrimSuffix(location, "/v2"))] = true
		if spec.Name != nil {
			imported[spec.Name.Name] = true
		}
	}
	// foreign returns an expression that names something of another package as text, and any other as "".
	foreign := func(e ast.Expr) string {
		if index, ok := e.(*ast.IndexExpr); ok {
			e = index.X
		}
		if selector, ok := e.(*ast.SelectorExpr); ok {
			if pkg, ok := selector.X.(*ast.Ident); ok && pkg.Obj == nil && imported[pkg.Name] {
				return pkg.Name + "." + selector.Sel.Name
			}
		}
		return ""
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Name.Name == "init" && node.Recv == nil {
				effects = append(effects, "has an init function")
			}
		case *ast.AssignStmt:
			if name := foreign(node.Lhs[0]); name != "" {
				effects = append(effects, "sets "+name)
			}
		case *ast.SelectorExpr:
			if name := foreign(node); processWideCall.MatchString(name) {
				effects = append(effects, "uses "+name)
			}
		}
	}
	return effects
}
