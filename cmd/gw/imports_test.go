package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// core is what a reviewer must read to believe promises 1 to 4. docs/architecture.md gives the order.
var core = []string{
	"gateway/internal/action", "runstate", "audit", "gateway/internal/secrets", "channels/redact", "channels",
}

// The log's format and storage have a bound of their own, so that the core cannot shrink by moving into them.
const maxCoreLines, maxStorageLines = 7500, 2300

var sharedPackages = []string{"proto/gw/v1", "channels/buffers", "channels/printable", "channels/textfile"}

// listed maps each of gw's packages to those of gw in one of go list's fields.
func listed(t *testing.T, field string) map[string][]string {
	t.Helper()
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "gw/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		var own []string
		for path := range strings.FieldsSeq(line) {
			if name, ours := strings.CutPrefix(path, "gw/"); ours {
				own = append(own, name)
			}
		}
		packages[own[0]] = own[1:]
	}
	return packages
}

func TestEachPackageImportsOnlyWhatItMay(t *testing.T) {
	table, err := os.ReadFile("imports.txt")
	if err != nil {
		t.Fatal(err)
	}
	mayImport := map[string][]string{}
	for line := range strings.Lines(string(table)) {
		if name, allowed, _ := strings.Cut(line, ":"); !strings.HasPrefix(name, "#") {
			mayImport[name] = strings.Fields(allowed)
		}
	}
	for name, imports := range listed(t, "Imports") {
		allowed, known := mayImport[name]
		if !known {
			t.Errorf("%s has no line in imports.txt", name)
		}
		if !slices.Contains(sharedPackages, name) {
			allowed = slices.Concat(allowed, sharedPackages)
		}
		for _, imported := range imports {
			if !slices.Contains(allowed, imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}

// These hold whatever imports.txt says.
func TestTheLayersStayApart(t *testing.T) {
	direct, all := listed(t, "Imports"), listed(t, "Deps")
	below := func(name string, folders ...string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
	}
	forbid := func(name string, uses []string, folders ...string) {
		for _, used := range uses {
			if below(used, folders...) {
				t.Errorf("%s must not use %s", name, used)
			}
		}
	}
	for _, name := range core {
		forbid(name, all[name], "gateway/internal/door", "gateway/internal/protocol", "gateway/config",
			"channels/httpchannel", "channels/sshchannel", "channels/tunnel", "audit/query", "audit/verify")
	}
	for name, imports := range direct {
		switch {
		case below(name, "gateway/internal/door"):
			forbid(name, imports, "gateway/internal/secrets", "gateway/policy", "gateway/config", "runstate", "audit")
		case below(name, "gateway/internal/protocol"):
			forbid(name, imports, "gateway/internal/secrets", "gateway/internal/door", "runstate", "audit")
		case below(name, "channels"):
			forbid(name, imports, "gateway", "runstate", "audit", "janitor")
		}
	}
	forbid("the daemon", all["gateway"], "janitor/sandbox", "janitor/supervise")
}

func TestTheCoreStaysSmallAndNamed(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(projectRoot, "docs/architecture.md"))
	if err != nil {
		t.Fatal(err)
	}
	total := 0
	for _, name := range core {
		if !bytes.Contains(page, []byte("| `"+name+"` |")) {
			t.Errorf("docs/architecture.md does not name %s", name)
		}
		total += writtenLines(t, name)
	}
	if total > maxCoreLines {
		t.Errorf("the core has %d lines, and may have %d", total, maxCoreLines)
	}
	if storage := writtenLines(t, "audit/internal/*"); storage > maxStorageLines {
		t.Errorf("audit/internal has %d lines, and may have %d", storage, maxStorageLines)
	}
}

// writtenLines counts the lines, tests aside, of the packages that match a pattern.
func writtenLines(t *testing.T, pattern string) (lines int) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(projectRoot, pattern, "*.go"))
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		lines += bytes.Count(text, []byte("\n"))
	}
	if lines == 0 {
		t.Fatalf("%s has no code", pattern)
	}
	return lines
}
