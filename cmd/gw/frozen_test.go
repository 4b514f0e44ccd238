package main

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gw/audit/verify"
	"gw/gateway"
	"gw/gateway/home"
	"gw/runstate"
)

// testdata/format1 is a home that gw wrote, with throwaway keys and secrets, a backup of it, and what gw then
// printed of it. Every later version must open it whole, so it is never made again. runs.jsonl leaves out the state
// of the active run, which the CLI shows by today's date. Format 1 was released with commit 79f9b01.
func TestAHomeOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	frozenHomeOpensWhole(t, "testdata/format1/")
}

// testdata/format2 is that home after it went on in format 2, with every record that is new there.
func TestAHomeOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	frozenHomeOpensWhole(t, "testdata/format2/")
}

func frozenHomeOpensWhole(t *testing.T, frozen string) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(frozen + name)
		check(err)
		return data
	}
	dir := home.Dir(filepath.Join(t.TempDir(), "gw"))
	check(errors.Join(os.CopyFS(string(dir), os.DirFS(frozen+"home")), os.Chmod(string(dir), 0o700)))
	defer os.RemoveAll(dir.DefaultSocketDir())
	gw := func(token string, args ...string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), binary, args...)
		command.Env = []string{"GW_HOME=" + string(dir), "GW_RUN_TOKEN=" + token, "GW_SOCKET=" + dir.DefaultSocketDir() + "/gw.sock"}
		return command
	}
	prints := func(command *exec.Cmd, want string) {
		t.Helper()
		if output, _ := command.CombinedOutput(); !bytes.Contains(output, []byte(want)) {
			t.Errorf("%s printed %q, want %q", command.Args[1:], output, want)
		}
	}
	lists := func(name string, args ...string) {
		t.Helper()
		output, err := gw("", args...).Output()
		check(err)
		parse := func(lines []byte) (list any) {
			check(json.Unmarshal([]byte("["+strings.ReplaceAll(strings.TrimSpace(string(lines)), "\n", ",")+"]"), &list))
			return list
		}
		if !holds(parse(output), parse(read(name))) {
			t.Errorf("%s printed other than %s:\n%s", args, name, output)
		}
	}
	opensWhole := func() {
		t.Helper()
		prints(gw("", "audit", "verify", "--checkpoint", frozen+"checkpoint.txt"), "OK:")
		lists("actions.jsonl", "audit", "log", "--json")
		lists("runs.jsonl", "runs", "list", "--json")
	}
	opensWhole()
	lists("records.jsonl", "audit", "records")

	restored := filepath.Join(t.TempDir(), "restored")
	prints(gw("", "restore", "--home", restored, "--identity", frozen+"backup.key", frozen+"backup.age"), "Restored")
	prints(gw("", "audit", "verify", "--home", restored, "--checkpoint", frozen+"checkpoint.txt"), "OK:")
	lists("actions.jsonl", "audit", "log", "--json", "--home", restored)

	upstream := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "right secret: ", r.Header.Get("Authorization") == "Bearer throwaway-secret-two")
	}))
	defer upstream.Close()
	config := regexp.MustCompile(`https://[^"]+`).ReplaceAll(read("home/gw.toml"), []byte(upstream.URL))
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})
	check(errors.Join(os.WriteFile(dir.Config(), config, 0o600), os.WriteFile(dir.Path("../ca.pem"), ca, 0o600)))
	// The gateway starts just after the home was frozen, whatever the year is.
	heads, err := verify.ReadCheckpoints(frozen + "checkpoint.txt")
	check(err)
	clock := runstate.Clock{BootID: "another", Now: func() runstate.Instant { return runstate.Instant{Wall: heads[0].Time.UnixNano()} }}
	g, err := gateway.Open(gateway.Options{Home: dir, Clock: &clock})
	check(err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error, 2)
	go func() { served <- errors.Join(g.Serve(ctx, func() { served <- nil }), g.Close()) }()
	check(<-served)
	opensWhole()

	var tokens struct{ Active, Expired string }
	check(json.Unmarshal(read("tokens.json"), &tokens))
	prints(gw(tokens.Active, "http", "api", "GET", "/"), "right secret: true")
	prints(gw(tokens.Active, "http", "--request-id", "sealed", "api", "GET", "/"), "duplicate_request")
	prints(gw(tokens.Active, "http", "--request-id", "current", "api", "GET", "/"), "duplicate_request")
	prints(gw(tokens.Expired, "http", "api", "GET", "/"), "deadline_expired")
	if gw("", "runs", "create", "--id", "locked").Run() == nil {
		t.Error("the ID of an ended run is free again")
	}
	prints(gw("", "audit", "rotate"), "audit-")
	prints(gw("", "audit", "verify", "--checkpoint", frozen+"checkpoint.txt"), "OK:")
	sealed, err := filepath.Glob(dir.Path("audit-*.db"))
	check(err)
	for _, path := range sealed {
		check(os.Remove(path))
	}
	prints(gw("", "runs", "create", "--id", "lapsed"), "exists")
	prints(gw(tokens.Expired, "http", "api", "GET", "/"), "deadline_expired")
	stop()
	check(<-served)
	prints(gw("", "audit", "verify"), "OK:")
}

// holds compares JSON values, and lets objects gain members.
func holds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		got, _ := got.(map[string]any)
		for name := range want {
			if !holds(got[name], want[name]) {
				return false
			}
		}
		return got != nil
	case []any:
		got, _ := got.([]any)
		return slices.EqualFunc(got, want, holds)
	}
	return got == want
}
