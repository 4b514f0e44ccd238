package promises

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"gw/gateway/gwtest/doortest"
	gwv1 "gw/proto/gw/v1"
)

const pushedRef = "refs/heads/topic"

// pushInput is what git sends for a new ref.
var pushInput = func() string {
	command := fmt.Sprintf("%040d %040d %s\x00report-status", 0, 1, pushedRef)
	return fmt.Sprintf("%04x%s0000PACK", len(command)+4, command)
}()

// impostor writes a program with the given name, which only visits the server.
func (f *fixture) impostor(name string) string {
	host, path := f.server.(*sshServer), filepath.Join(f.TempDir(), name)
	script := fmt.Sprintf("#!/bin/sh\nexec %s %s %s /\n", quote(host.program), visitCommand, host.handler)
	f.must(os.WriteFile(path, []byte(script), 0o700))
	return path
}

func TestAPushsRefsAreOnDiskBeforeItsPackLeaves(t *testing.T) {
	pushes := map[*channel]func(*fixture) request{
		httpChannel: func(f *fixture) request { return f.server.request("/repo/git-receive-pack", pushInput) },
		sshChannel:  func(f *fixture) request { return sshRequest(quote(f.impostor("git-receive-pack"))+" repo", pushInput) },
	}
	t.Parallel()
	eachPair(t, []*channel{httpChannel, sshChannel}, inParallel(func(t *testing.T, p pair) {
		var started atomic.Pointer[fixture]
		f := start(t, p, profile{allow: []string{everywhere}}, func(_ http.ResponseWriter, r *http.Request) {
			last := started.Load().onDisk()
			if refs := last.GetActionStep().GetPushed(); len(refs) != 1 || string(refs[0].GetRef()) != pushedRef || refs[0].GetNewId() != fmt.Sprintf("%040d", 1) {
				t.Errorf("when the push arrived, the log ended with %v", last)
			}
			if input, _ := io.ReadAll(r.Body); string(input) != pushInput {
				t.Errorf("the server got %q", input)
			}
		})
		started.Store(f)
		_, err := f.send(pushes[p.channel](f))
		f.must(err)
		f.wantArrivals(1)
	}))
}

func TestNoProgramSkipsItsQuestionByLookingLikeAPush(t *testing.T) {
	everyDoor(t, sshChannel, func(t *testing.T, p pair) {
		f := start(t, p, open, nil)
		lookalikes := []string{
			f.impostor("git-receive-pack") + " repo", f.impostor("git") + " receive-pack repo",
			f.impostor("Git-Receive-Pack") + " repo", f.impostor("GIT") + " receive-pack repo",
			"./git-receive-pack repo", "GIT-RECEIVE-PACK repo", "Git receive-pack repo", "git Receive-Pack repo",
			"git -c core.hooksPath=hooks receive-pack repo", "git-receive-pack --stateless-rpc repo", "git-receive-pack ../repo",
		}
		for rules, commands := range map[string][]string{
			"ask = ['build except allowed']": lookalikes,
			"ask = ['build']":                lookalikes,
			"ask = ['build except allowed']\nallow = ['build push repo']": lookalikes,
			"allow = ['build']\nask = ['build git-receive-pack **', 'build git receive-pack **']": {
				"git-receive-pack repo", "git receive-pack repo", lookalikes[0], lookalikes[1],
			},
		} {
			f.gw.Reload(f.server.table() + "[profile.default]\n" + rules)
			for _, command := range commands {
				done := doortest.Background(func() error {
					_, err := f.send(sshRequest(command, pushInput))
					return err
				})
				f.gw.Answer(f.gw.Question(), false)
				// A command that had started would be in the log as cut off.
				f.wantRefusal(<-done, gwv1.Reason_REASON_APPROVAL_DENIED)
			}
		}
		f.wantArrivals(0)
	})
}

// The command has started by the time that a push names its refs, so its question cannot be asked afresh.
func TestTheApprovalOfAPushDoesNotCoverAServiceThatMovedMeanwhile(t *testing.T) {
	everyDoor(t, sshChannel, func(t *testing.T, p pair) {
		f := start(t, p, asking, nil)
		repository := filepath.Join(t.TempDir(), "repo.git")
		if output, err := exec.Command("git", "init", "--bare", repository).CombinedOutput(); err != nil {
			if os.Getenv("CI") == "" && errors.Is(err, exec.ErrNotFound) {
				t.Skip(err)
			}
			t.Fatalf("%v: %s", err, output)
		}
		done := doortest.Background(func() error {
			_, err := f.send(sshRequest("git-receive-pack "+quote(repository), pushInput))
			return err
		})
		question := f.gw.Question()
		if !strings.Contains(fmt.Sprint(question.GetDetails()), pushedRef) {
			t.Fatalf("asked %v", question)
		}
		f.server = f.newServer(nil)
		f.gw.Reload(f.config(asking))
		// This fails if the reload has withdrawn the question, which is as good.
		_, _ = f.gw.Admin.DecideApproval(t.Context(), &gwv1.DecideApprovalRequest{ActionId: question.GetActionId(), Approve: true})
		f.wantFailure(<-done, denied)
	})
}
