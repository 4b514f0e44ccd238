package channels

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

type control struct{ Guard }

func (control) Check() error                           { return nil }
func (control) Deadline() (time.Time, <-chan struct{}) { return time.Time{}, nil }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAPanicInTheBatchTimerFailsTheCopy(t *testing.T) {
	panicked, given, written := make(chan error, 1), 0, 0
	src := readerFunc(func([]byte) (int, error) {
		if given <= ChunkSize {
			given += bulkRead
			return bulkRead, nil
		}
		// The last piece is in the batch, and only the timer can write it.
		if err := <-panicked; strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), t.Name()) {
			t.Errorf("%q must name the panic's place and not its value", err)
		}
		return 0, io.EOF
	})
	dst := writerFunc(func(p []byte) (int, error) {
		if written == ChunkSize {
			panic("hunter2")
		}
		written += len(p)
		return len(p), nil
	})
	if _, err := Copy(dst, src, true, control{func(err error) { panicked <- err }}); err == nil {
		t.Error("the copy lost its last piece and succeeded")
	}
}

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
