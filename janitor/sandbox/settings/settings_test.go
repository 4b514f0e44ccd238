package settings

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func TestIsCredential(t *testing.T) {
	for variable := range strings.FieldsSeq(`GITHUB_TOKEN=x PGPASSWORD=x AWS_SECRET_ACCESS_KEY=x OPENAI_API_KEY=x MYSQL_PWD=x SENTRY_DSN=x npmAuthToken=x
		x-api-key=x TF_TOKEN_app_terraform_io=x OP_SESSION_me=x GOOGLE_APPLICATION_CREDENTIALS=/a DATABASE_URL=postgres://a:b@c/d
		PLAIN=ghp_0123456789abcdefghij HOOK=https://a.test/?token=abc API_KEY_PROD=x DB_PASS_STAGING=x SSHPASS=x AWS_ACCESSKEY=x
		VAULT_SECRET_ID=x SLACK_WEBHOOK_URL=https://a.test/b STORAGE=AccountName=a;AccountKey=b JDBC=jdbc:a://b;password=c`) {
		if name, value, _ := strings.Cut(variable, "="); !IsCredential(name, value) {
			t.Errorf("%s passes", variable)
		}
	}
	for variable := range strings.FieldsSeq(`PWD=/a OLDPWD=/a PATH=/a/sk-learn-from-examples/bin GIT_AUTHOR_NAME=x XDG_SESSION_ID=x MAX_OUTPUT_TOKENS=9
		TOKENIZERS_PARALLELISM=no KEYTIMEOUT=20 always-auth=true PASSWORD_STORE_DIR=/a env_key=X bearer_token_env_var=X GPG_KEY=A1 SSH_ASKPASS=/a
		REMOTE=ssh://git@host/a DATABASE_URL=postgres://me@host:5432/a npm_config_user_agent=npm npm_package_dependencies_x=1
		CACHE_KEY_PROD=a TOKEN_URL_PROD=https://a.test NODE_ENV_TEST=a`) {
		if name, value, _ := strings.Cut(variable, "="); IsCredential(name, value) {
			t.Errorf("%s is taken for a credential", variable)
		}
	}
}

var samples = []struct {
	name       string
	clean      Cleaner
	text, want string
}{
	{"npmrc", cleanLines,
		"@a:registry=https://me:SECRET@a.test/\n//a.test/:_authToken = SECRET\n;_auth=SECRET\n//a.test/:_password=\"SECRET\"\nalways-auth=true\n@token:registry=https://b.test\n",
		"@a:registry=https://a.test/\nalways-auth=true\n@token:registry=https://b.test\n"},
	{"yarnrc", cleanLines, "npmScopes:\n  a:\n    npmAuthToken: SECRET\n    npmAlwaysAuth: true\n", "npmScopes:\n  a:\n    npmAlwaysAuth: true\n"},
	{"properties", cleanLines, "repoPassword:SECRET\nrepoUser:me\nurl=jdbc:a://b;password=SECRET\n", "repoUser:me\nurl=jdbc:a://b;password=gw-removed\n"},
	{"lists", cleanTOML, "api_keys = ['SECRET']\nauth = {value = 'SECRET'}\n[servers.auth]\ncommand = 'a'\n", "[servers]\n[servers.auth]\ncommand = 'a'\n"},
	{"pip", cleanLines, "[global]\nindex-url = https://me:SEC@RET@a.test/simple\n", "[global]\nindex-url = https://a.test/simple\n"},
	{"git", cleanGit,
		"[credential \"https://a\"] helper = SECRET\n[http]\n\textraHeader = a \\\n SECRET\n\tsslVerify\n[url \"https://x:SECRET@a/\"]\n\tinsteadOf = a:\n[user]\n\tsigningKey = A1\n",
		"[credential \"https://a\"] \n[http]\n\t\n\tsslVerify\n[url \"https://a/\"]\n\tinsteadOf = a:\n[user]\n\tsigningKey = A1\n"},
	{"bash", cleanShell,
		"export A_TOKEN=\"$(echo \"SECRET )\")\" B=1\nalias a='A_KEY=SECRET run'\nalias b='export A_KEY=SECRET'\nA_KEY=$B\n# A_PASS='SECRET\nalias c='run --token=SECRET'\n",
		"export GW_REMOVED=1 B=1\nalias a='GW_REMOVED=1 run'\nalias b='export GW_REMOVED=1'\nA_KEY=$B\n# GW_REMOVED=1\nalias c='run --token=gw-removed'\n"},
	{"fish", cleanShell, "set -gx A_TOKEN SECRET\nsetenv A_KEY 'SECRET'\necho token list\n", "set -gx GW_REMOVED 1\nsetenv GW_REMOVED 1\necho token list\n"},
	{"maven", cleanXML,
		"<server><id>a</id><password>SECRET</password><passphrase><![CDATA[SECRET]]></passphrase><httpHeaders><value>SECRET</value></httpHeaders></server>",
		"<server><id>a</id><password></password><passphrase><![CDATA[]]></passphrase><httpHeaders><value></value></httpHeaders></server>"},
	{"toml", cleanTOML, "[registries.a]\nindex = 'sparse+https://a.test/'\ntoken = '''\nSECRET'''\n", "[registries]\n[registries.a]\nindex = 'sparse+https://a.test/'\n"},
	{"json", cleanClaudeSettings,
		`{"apiKeyHelper": "echo SECRET", "args": ["--api-key", "SECRET", "A_TOKEN=SECRET", "Authorization: Bearer SECRET0123456789"], "env": {"A_KEY": "SECRET", "B_KEY": "${B_KEY}"}, "n": 12345678901234567890}`,
		`{"args":["--api-key","gw-removed","A_TOKEN=gw-removed","Authorization:Bearergw-removed"],"env":{"B_KEY":"${B_KEY}"},"n":12345678901234567890}`},
}

func TestCleanersKeepAllButCredentials(t *testing.T) {
	for _, sample := range samples {
		got, err := sample.clean(Original{Text: []byte(sample.text)})
		text := string(got.Text)
		if sample.name == "json" {
			text = strings.Join(strings.Fields(text), "")
		}
		if err != nil || text != sample.want {
			t.Errorf("%s: %v\n got %q\nwant %q", sample.name, err, text, sample.want)
		}
		if again, err := sample.clean(Original{Text: got.Text}); err != nil || string(again.Text) != string(got.Text) {
			t.Errorf("%s: a clean file became %q, %v", sample.name, again.Text, err)
		}
	}
}

func TestNoWayOfSavingAFileHidesACredential(t *testing.T) {
	for _, sample := range samples {
		wide := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(sample.text)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for _, text := range []string{"\ufeff" + sample.text, strings.ReplaceAll(sample.text, "\n", "\r\n"), strings.TrimSpace(sample.text), string(wide)} {
			got, err := sample.clean(Original{Text: []byte(text)})
			if err != nil || strings.Contains(string(got.Text), "RET") || len(got.Text) < len(sample.want)/2 {
				t.Errorf("%s: %q became %q, %v", sample.name, text, got.Text, err)
			}
		}
		// A file that is cut short may be refused, but no cleaner panics.
		for i := range sample.text {
			_, _ = sample.clean(Original{Text: []byte(sample.text[:i])})
			_, _ = sample.clean(Original{Text: []byte(sample.text[i:])})
		}
	}
}

func TestCleanersNameTheFilesThatSettingsNeed(t *testing.T) {
	shell, _ := cleanShell(Original{Text: []byte("[ -f ~/a ] && . ~/a\nsource \"${HOME}/b\"\n# . ~/c\n. $D/d\n")})
	git, _ := cleanGit(Original{Text: []byte("[includeIf \"gitdir:~/w]/\"]\npath = \"a b\" # c\n[core]\nexcludesFile = ~/i\nhooksPath = .hooks\n[commit]\ngpgSign\n")})
	agent, _ := cleanJSON(Original{Text: []byte(`{"command": "~/hook --key /k", "args": ["/a b/server.js", "/data", "/data/private.json"]}`)})
	slices.Sort(agent.Needs)
	got := strings.Join(slices.Concat(shell.Includes, git.Includes, git.Needs, slices.Compact(agent.Needs)), ",")
	if want := "~/a,~/b,a b,~/i,/a b/server.js,~/hook,~/hook --key /k"; got != want || !git.Signs {
		t.Errorf("got %q and signing %v, want %q", got, git.Signs, want)
	}
}

func TestCarryKeepsOnlyPlainNamedValues(t *testing.T) {
	row := Row{Path: "config.toml", Carried: []string{"projects/*/trust_level", "theme", "model"}}
	earlier := "model = 'planted'\nnotify = ['planted']\ntheme = {command = 'planted'}\n[projects.a]\ntrust_level = 'trusted'\nhook = 'planted'\n"
	got := string(row.Carry([]byte("model = 'mine'\n"), []byte(earlier)))
	if strings.Contains(got, "planted") || !strings.Contains(got, "'mine'") || !strings.Contains(got, "'trusted'") {
		t.Errorf("got %q", got)
	}
}
