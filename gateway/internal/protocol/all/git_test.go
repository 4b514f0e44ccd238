package all_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gw/gateway/internal/protocol/httpadapter"
	"gw/gateway/policy"
)

func TestOneRuleIsEnoughForRealGit(t *testing.T) {
	program, err := exec.LookPath("git")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	dir := t.TempDir()
	env := []string{"HOME=" + dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=gw"}
	git := func(succeeds bool, args string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), program, strings.Fields("-c user.name=gw -c user.email=gw@example.com "+args)...)
		command.Dir, command.Env = dir, env
		out, err := command.CombinedOutput()
		if (err == nil) != succeeds {
			t.Fatalf("git %s: %v\n%s", args, err, out)
		}
		return string(out)
	}
	p := compile(t, policy.Rules{Allow: list("api fetch /x", "api push /x refs/heads/agent/**")})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		r, _ := httpadapter.NewRequest("api", in.Method, in.RequestURI)
		body, err := r.Inspect(p, in.Header, in.Body)
		if err != nil || p.Decide(r).Verdict != Allow {
			http.Error(w, "refused", http.StatusForbidden)
			return
		}
		// CGI takes no chunked body.
		whole, _ := io.ReadAll(body)
		in.Body, in.ContentLength, in.TransferEncoding = io.NopCloser(bytes.NewReader(whole)), int64(len(whole)), nil
		(&cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: env}).ServeHTTP(w, in)
	}))
	defer server.Close()

	git(true, "init --bare x.git")
	git(true, "clone "+server.URL+"/x.git work")
	// A push of over 1 MiB begins with a probe.
	large := make([]byte, 2<<20)
	_, _ = rand.Read(large)
	if err := os.WriteFile(filepath.Join(dir, "work", "large"), large, 0o600); err != nil {
		t.Fatal(err)
	}
	git(true, "-C work add large")
	git(true, "-C work commit -m large")
	git(false, "-C work push origin HEAD:refs/heads/agent/a HEAD:refs/heads/main")
	git(true, "-C work push origin HEAD:refs/heads/agent/b")
	if refs := git(true, "-C x.git for-each-ref --format=%(refname)"); refs != "refs/heads/agent/b\n" {
		t.Errorf("the repository has %q", refs)
	}
	git(true, "clone -b agent/b "+server.URL+"/x again")
}
