package properties_test

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

var clocks = []string{
	"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc",
	"time.NewTimer", "time.NewTicker", "time.Tick", "metav1.Now", "metav1.NowMicro",
}

// pureFiles returns the source of the packages that the linter's configuration lists as pure.
func pureFiles(t *testing.T) (paths []string) {
	var config struct {
		Linters struct {
			Settings struct {
				Depguard struct {
					Rules map[string]struct{ Files []string }
				}
			}
		}
	}
	text, err := os.ReadFile("../../.golangci.yml")
	if err := cmp.Or(err, yaml.Unmarshal(text, &config)); err != nil {
		t.Fatal(err)
	}
	for _, pattern := range config.Linters.Settings.Depguard.Rules["pure"].Files {
		if pattern == "!$test" {
			continue
		}
		err := filepath.WalkDir("../.."+strings.Trim(pattern, "*"), func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				paths = append(paths, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if len(paths) == 0 {
		t.Fatal("the rule \"pure\" lists no files")
	}
	return paths
}

// depguard keeps clients out of plans by their imports. It cannot see a use of the clock or a go statement.
func TestPlansHaveNoClockAndNoGoroutine(t *testing.T) {
	paths := pureFiles(t)
	files := token.NewFileSet()
	for _, path := range paths {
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
