package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// mayImport lists, for each part, what it may import of gw besides itself.
var mayImport = map[string][]string{
	"gw/proto":          {},
	"gw/audit":          {"gw/proto", "gw/channels"},
	"gw/channels":       {"gw/proto"},
	"gw/janitor":        {"gw/proto", "gw/channels"},
	"gw/runstate":       {"gw/proto", "gw/audit"},
	"gw/gateway/client": {"gw/proto", "gw/channels", "gw/gateway"},
	"gw/gateway":        {"gw/proto", "gw/audit", "gw/channels", "gw/janitor", "gw/runstate", "gw/gateway/client"},
	"gw/cmd":            {"gw/proto", "gw/audit", "gw/channels", "gw/janitor", "gw/runstate", "gw/gateway/client", "gw/gateway"},
	"gw/docs":           {"gw/proto", "gw/gateway/client"},
}

func partOf(path string) (part string) {
	for candidate := range mayImport {
		if strings.HasPrefix(path+"/", candidate+"/") && len(candidate) > len(part) {
			part = candidate
		}
	}
	return part
}

func TestImportsPointOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "gw/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		part := partOf(paths[0])
		if part == "" {
			t.Errorf("%s is outside the layout", paths[0])
		}
		for _, imported := range paths[1:] {
			if other := partOf(imported); other != "" && other != part && !slices.Contains(mayImport[part], other) {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}
