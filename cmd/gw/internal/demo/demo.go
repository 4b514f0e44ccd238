// Package demo tells gw's story by typing real commands at a real daemon.
package demo

import (
	"bytes"
	"context"
	"io"
	"os"
)

// Screen is where the story is shown.
type Screen struct {
	Output           io.Writer
	Comment, Command func(text string)
}

// Run plays the story in a temporary folder, and fails if any step goes otherwise than it should.
func Run(ctx context.Context, screen Screen) error {
	s, err := newStage(ctx, screen)
	if err != nil {
		return err
	}
	defer s.close()

	s.say("A gateway with a temporary home. It makes an SSH key, and is given an API token.")
	publicKey := s.run(0, "gw secrets keygen build-key")
	s.startServers(publicKey)
	s.run(0, "gw secrets set api-token < token.txt")
	s.run(0, "cat home/gw.toml")
	s.serve()

	s.say("A run acts with credentials that it never sees, even when a server echoes one.")
	s.run(0, "gw runs create --id run-7f3c --ttl 10m")
	s.run(0, "gw http --run run-7f3c api GET /user")
	s.run(0, "gw ssh --run run-7f3c build uname -s")
	s.run(exitRefused, "gw http --run run-7f3c api DELETE /user")

	s.say("Once it has expired, it can do nothing.")
	s.run(0, "gw runs expire run-7f3c")
	s.run(exitRefused, "gw http --run run-7f3c api GET /user")

	s.say("With the daemon stopped, the log and the public key tell the whole story.")
	s.run(0, "gw stop")
	s.run(0, "gw audit log")
	s.run(0, "gw audit verify")

	s.say("Edit a copy, so that the attempt to DELETE reads as a harmless SEARCH, and the copy fails.")
	s.do(func() error { return forge(s.home.Path("audit.db"), s.path("copy.db"), "DELETE", "SEARCH") })
	s.run(1, "gw audit verify --db copy.db --key home/audit.pub")

	s.say("Under `gw run`, a command has no way round the gateway, even if it ignores the proxy.")
	s.do(func() error { return s.daemon.Wait() })
	s.serve()
	s.tryToGoRound()
	return s.err
}

// forge copies a file, with one text in place of another of the same length.
func forge(from, to, text, replacement string) error {
	original, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, bytes.ReplaceAll(original, []byte(text), []byte(replacement)), 0o600)
}
