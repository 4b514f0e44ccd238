package channels

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func calls(node ast.Node, names ...string) (found bool) {
	for node := range ast.Preorder(node) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			found = found || slices.Contains(names, selector.Sel.Name)
		}
	}
	return found
}

func TestEveryGoroutineAndTimerContainsItsPanics(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(filepath.Dir(path), "test") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			_, starts := node.(*ast.GoStmt)
			if call, ok := node.(*ast.CallExpr); ok {
				starts = calls(call.Fun, "AfterFunc")
			}
			if starts && !calls(node, "Contain", "Catch") {
				t.Errorf("%v: use the Go or Contain method of a Control or a Guard", files.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
