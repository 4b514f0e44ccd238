package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"gw/gateway/config"
	"gw/gateway/internal/protocol/sshadapter"
)

const (
	webTable = "[http.web]\nurl = 'https://web.example.com' # kept\nsecret = 'web-token'\n"
	web      = "# Dropped\n" + webTable + "\n[profile.default]\nallow = ['web GET /**']\n"
)

func fragments(texts ...string) (all []config.Fragment) {
	for _, text := range texts {
		all = append(all, config.Fragment{Text: []byte(text)})
	}
	return all
}

func merge(t *testing.T, path string, texts ...string) *config.Merged {
	t.Helper()
	merged, err := config.Merge(path, fragments(texts...)...)
	if err != nil {
		t.Fatal(err)
	}
	return merged
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestMergeKeepsWhatIsThere(t *testing.T) {
	const header, rule = "[profile.default] # mine\n", "  \"web GET /**\",\n"
	for before, after := range map[string]string{
		header:                             header + "allow = [\n" + rule + "]\n",
		header + "ttl = '1h' # ]\n# end\n": header + "ttl = '1h' # ]\nallow = [\n" + rule + "]\n# end\n",
		header + "allow = []":              header + "allow = [\n" + rule + "]\n",
		header + "allow = 'api' # one\n":   header + "allow = [\n  'api',\n" + rule + "] # one\n",
		header + "allow = ['api'] # a\n":   header + "allow = ['api',\n" + rule + "] # a\n",

		header + "allow = [\n  'api' # a, b]\n]\n":        header + "allow = [\n  'api', # a, b]\n" + rule + "]\n",
		header + "allow = [\n  'api', # a\n  # b\n  ]\n":  header + "allow = [\n  'api', # a\n  # b\n" + rule + "]\n",
		header + "allow = [ # none\n]\n[profile.other]\n": header + "allow = [ # none\n" + rule + "]\n[profile.other]\n",
		"[profile]\ndefault = {allow = ['api']}\n":        "[profile]\ndefault = {allow = ['api',\n" + rule + "]}\n",
	} {
		for _, saved := range []func(string) string{strings.Clone, crlf} {
			path := save(t, saved(api+before))
			same(t, merge(t, path, web, web).Added, []string{"web"})
			same(t, contents(t, path), saved(api+after+"\n"+webTable))
			same(t, len(merge(t, path, web).Added), 0)
			same(t, contents(t, path), saved(api+after+"\n"+webTable))
		}
	}
}

func TestMergeNeverWidensAService(t *testing.T) {
	narrowed := strings.Replace(webTable, "web-token", "mine", 1) + "[profile.default]\nallow = ['web GET /docs']\n"
	path := save(t, narrowed)
	merged := merge(t, path, web+"tunnel = ['cdn.example.com']")
	same(t, contents(t, path), narrowed)
	same(t, merged.Services[0].Secrets, []string{"mine"})

	same(t, merge(t, save(t, webTable), web).Config.Profiles["default"].Allow, []string{"web GET /**"})
}

func TestMergeChangesNothingOnAFault(t *testing.T) {
	for before, want := range map[string]string{
		strings.Replace(api, "api-token", "web-token", 1):       "web would get the secret of api",
		strings.Replace(host("git"), "'key'", "'web-token'", 1): "web would get the secret of git",
		"proxi = 'off'": "gw.toml:1: unknown key",
		strings.Replace(webTable, "web.example", "other.example", 1): "already a service named web",
		host("web"):                    "already a service named web",
		"profile.default = {ttl='1h'}": "[header]",
	} {
		path := save(t, before)
		if _, err := config.Merge(path, fragments(host("b"), web)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %q got %v, want %q", before, err, want)
		}
		same(t, contents(t, path), before)
	}
}

func TestMergeBuildsOnTheFile(t *testing.T) {
	path := save(t, host("bastion")+strings.Replace(api, "api-token", "web-token", 1))
	merged, err := config.Merge(path, config.Fragment{Text: []byte(web + host("inner") + "jump = 'bastion'"), Shares: true})
	same(t, err, nil)
	same(t, merged.Added, []string{"inner", "web"})
	same(t, merged.Config.Tables["inner"].(*sshadapter.Service).Via.Address, "bastion.example.com:22")

	sameHost := save(t, strings.Replace(webTable, "http.web", "http.mine", 1))
	same(t, merge(t, sameHost, web).Added, []string{"web"})
}

func TestMergeKeepsALinkAndAMode(t *testing.T) {
	target, link := save(t, api), filepath.Join(t.TempDir(), "gw.toml")
	same(t, os.Chmod(target, 0o640), nil)
	same(t, os.Symlink(target, link), nil)
	merge(t, link, web)
	same(t, len(load(t, target).Tables), 2)
	info, _ := os.Stat(target)
	same(t, info.Mode().Perm(), 0o640)
}

func TestConcurrentMergesLoseNothing(t *testing.T) {
	path := save(t, "")
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			if _, err := config.Merge(path, fragments(strings.ReplaceAll(web, "web", fmt.Sprint("web", i)))...); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	same(t, len(load(t, path).Profiles["default"].Allow), 8)
}
