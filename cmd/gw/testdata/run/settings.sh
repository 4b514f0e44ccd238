# A run has the user's settings without their credentials, in a home that is a link and is managed from dotfiles.
need git npm jq
serve
real=$HOME
put() { mkdir -p "$(dirname ~/$1)" && cat >~/$1; }
put dotfiles/npmrc <<'END'
@acme:registry=https://npm.acme.test/
//npm.acme.test/:_authToken=hunter2
ignore-scripts=true
END
put dotfiles/config/git/config <<'END'
[include]
	path = ~/dotfiles/git-work
[credential]
	helper = "!echo password=hunter2"
END
put dotfiles/git-work <<'END'
[user]
	email = me@acme.test
[http "https://acme.test"]
	extraHeader = Authorization: Basic hunter2
END
put dotfiles/bashrc <<'END'
if true; then
	export ACME_TOKEN="hunter2"
fi
source ~/dotfiles/aliases
. "$HOME/.secrets"
END
echo 'export ACME_KEY_PROD=hunter2' | put .oh-my-zsh/custom/env.zsh
echo 'export ACME_TOKEN=hunter2 ACME_REGION=eu' | put .bashrc.d/acme
echo 'greet() { echo hello; }' | put dotfiles/aliases
echo 'export ACME=hunter2' | put .secrets
echo hunter2 | put dotfiles/skills/review/.env
echo hunter2 | tee ~/dotfiles/.env | put tools/server/.env
echo skill | put dotfiles/skills/review/SKILL.md
echo instructions | put .claude/CLAUDE.md
echo instructions | put .codex/AGENTS.md
echo '{"token": "hunter2"}' | put .claude/.credentials.json
echo '{"token": "hunter2"}' | put .codex/auth.json
echo 'console.log(require("dependency"))' | put tools/server/dist/main.js
echo 'module.exports = "served"' | put tools/server/node_modules/dependency/index.js
echo '{}' | put tools/server/package.json
put .claude.json <<END
{"primaryApiKey": "hunter2", "oauthAccount": {"emailAddress": "hunter2"}, "projects": {"/other": {"note": "hunter2"}},
 "mcpServers": {"acme": {"command": "node", "args": ["$HOME/tools/server/dist/main.js"], "env": {"ACME_KEY": "hunter2", "REGION": "eu"}}}}
END
put .codex/config.toml <<'END'
model = "large"
[mcp_servers.acme]
url = "https://mcp.acme.test/?api_key=hunter2"
http_headers = { Authorization = "Bearer hunter2" }
END
mkdir ~/.claude/skills
ln -s ../../dotfiles/skills/review ~/.claude/skills/
ln -s dotfiles/npmrc ~/.npmrc && ln -s dotfiles/config ~/.config && ln -s "$HOME/dotfiles/bashrc" ~/.bashrc
before=$(cd && tar -c dotfiles .claude .claude.json .codex | cksum)

cat >check.sh <<'END'
strict
fails grep -Rs hunter2 ~/
same "$(npm config get @acme:registry; npm config get ignore-scripts)" $'https://npm.acme.test/\ntrue'
same "$(git config user.email)" me@acme.test
same "$(bash -c '. ~/.bashrc; greet' 2>&1)" hello
same "$(cat ~/.claude/skills/review/SKILL.md ~/.claude/CLAUDE.md ~/.codex/AGENTS.md)" $'skill\ninstructions\ninstructions'
same "$(jq -c .mcpServers.acme.env ~/.claude.json)" '{"REGION":"eu"}'
same "$(node "$(jq -r '.mcpServers.acme.args[0]' ~/.claude.json)")" served
has ~/.codex/config.toml 'mcp.acme.test'
has ~/.bashrc.d/acme ACME_REGION=eu
test ! -e ~/.bashrc.d/planted
touch ~/.bashrc.d/planted
for file in .npmrc .claude/skills/review/SKILL.md .claude.json .config/git/config; do echo >>~/$file; done
END
# The link is outside the home, as /home is when it leads to another disk.
outside=$(mktemp -d /var/tmp/gw-test-XXXXXX)
trap 'rm -rf $outside' EXIT
ln -s "$real" $outside/home
for home in "$real" $outside/home; do HOME=$home exits 0 gw run bash check.sh; done
same "$(cd && tar -c dotfiles .claude .claude.json .codex | cksum)" "$before"

# A large file is cleaned again when it changes.
for theme in dark dark light; do
	jq -n --arg theme $theme '{$theme, primaryApiKey: "hunter2", padding: [range(10000)]}' >~/.claude.json
	same "$(gw run sh -c 'jq -c "[.theme, .primaryApiKey]" ~/.claude.json')" "[\"$theme\",null]"
done

# A file that cannot be cleaned is left out, with a word.
echo '{"primaryApiKey": "hunter2"' >~/.claude.json
exits 0 gw run bash -c 'fails grep hunter2 ~/.claude.json'
has err 'starts without ~/.claude.json'

# Variables move folders, out of the home too.
mkdir $outside/codex && cp ~/.codex/* $outside/codex
export CODEX_HOME=$outside/codex GOCACHE=$outside/missing/cache
gw run bash -c 'strict; has $CODEX_HOME/config.toml large; fails grep -r hunter2 $CODEX_HOME; touch $CODEX_HOME/session $GOCACHE/warm'
gw run test -e $CODEX_HOME/session -a -e $GOCACHE/warm
fails test -e $CODEX_HOME/session -o -e $GOCACHE
