// Package controllers_test checks what must hold for every controller.
package controllers_test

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

// The linter keeps clients out of plans by their imports. Clocks and goroutines need no telling import.
func TestPlansHaveNoClockAndNoGoroutine(t *testing.T) {
	var paths []string
	for _, pattern := range []string{"*/*.go", "../api/*state/*.go", "shared/*/*.go"} {
		matches, _ := filepath.Glob(pattern)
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
