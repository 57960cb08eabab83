package properties_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var clocks = []string{
	"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc",
	"time.NewTimer", "time.NewTicker", "time.Tick", "metav1.Now", "metav1.NowMicro",
}

// depguard keeps clients out of plans by their imports. It cannot see a use of the clock or a go statement.
func TestPlansHaveNoClockAndNoGoroutine(t *testing.T) {
	var paths []string
	for _, pattern := range []string{"controllers/*/*.go", "api/*state/*.go", "controllers/shared/*/*.go"} {
		matches, _ := filepath.Glob(filepath.Join("../../internal", pattern))
		if len(matches) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		paths = append(paths, matches...)
	}
	files := token.NewFileSet()
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GoStmt:
				t.Errorf("%s: a plan starts a goroutine", files.Position(node.Pos()))
			case *ast.SelectorExpr:
				if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(clocks, pkg.Name+"."+node.Sel.Name) {
					t.Errorf("%s: a plan reads the clock; ask the View", files.Position(node.Pos()))
				}
			}
		}
	}
}
