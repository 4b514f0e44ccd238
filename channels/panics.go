package channels

import (
	"fmt"
	"runtime"
	"strings"
)

// Guard contains the panics of work that belongs to no action, such as a pool's. It is called with an
// error that stands for the panic, and ends whatever the panic may have damaged.
type Guard func(error)

// Go runs f in a new goroutine, through Contain.
func (g Guard) Go(f func()) { go g.Contain(f) }

// Contain runs f, and calls g if f panics.
func (g Guard) Contain(f func()) {
	if err := Catch(func() error { f(); return nil }); err != nil {
		g(err)
	}
}

// Catch runs f, and turns its panic into an error. That names the panic's place and leaves out its
// value, which may hold a secret.
func Catch(f func() error) (err error) {
	defer func() {
		if recover() == nil {
			return
		}
		stack := make([]uintptr, 8)
		frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack)])
		place, more := frames.Next()
		for more && strings.HasPrefix(place.Function, "runtime.") {
			place, more = frames.Next()
		}
		err = fmt.Errorf("a bug in gw caused a panic in %s, line %d; please report it", place.Function, place.Line)
	}()
	return f()
}
