# The kept home: what stays, what is rebuilt, who holds it, and what the summary names.
need jq
serve '[profile.other]'
homes() { gw homes list --json | jq -r "select(.state == \"$1\") | .${2:-name}"; }
fetch() { cat "$(sed -n "s|^gw:   $1 is at ||p" err)${2:-}"; }
warm() { gw run "$@" test -e ~/.cache/warm; }
heat() { gw run "$@" sh -c 'mkdir -p ~/.cache && touch ~/.cache/warm'; }

# One home for each profile and working folder. Caches are not worth a word.
exits 0 heat
same "$(cat err)" ''
warm
fails warm --profile other
fails warm --fresh
(mkdir sub && cd sub && fails warm)
same "$(homes kept | wc -l)" 3

# No work is lost unseen.
exits 0 gw run sh -c 'echo report >~/report.md; echo out >/tmp/out; mkdir -p /var/tmp/a/b; echo 1 >/var/tmp/a/b/1; echo 2 >/var/tmp/a/b/2
	echo script >~/bin/script; echo alias >~/.bashrc; mkdir /tmp/empty /tmp/node-compile-cache; touch /tmp/node-compile-cache/x; chmod 0 /var/tmp/a'
same "$(fetch ~/report.md; fetch /tmp/out; fetch /var/tmp/a/b /2; fetch ~/bin/script; fetch ~/.bashrc)" $'report\nout\n2\nscript\nalias'
same "$(grep -c ' is at ' err)" 5
exits 0 gw run sh -c 'test -e ~/report.md -a ! -e /tmp/out -a ! -e ~/bin/script -a ! -e ~/.bashrc'
same "$(cat err)" ''
exits 0 gw run --fresh sh -c 'echo fresh >~/report.md; mkdir ~/.cache; touch ~/.cache/x'
same "$(fetch ~/report.md)" fresh
exits 0 gw run sh -c 'for i in $(seq 12); do touch /tmp/$i; done'
has err 'and 2 more'
same "$(homes leftovers | wc -l)" 3
same "$(ls ~/.local/state/gw-runs/live)" ''
(mkdir -p ~/src/app && cd ~/src/app && gw run sh -c 'echo {} >../.mcp.json; echo kept >../notes' 2>err && gw run test ! -e ../.mcp.json -a -e ../notes)

# Nothing that a run plants is run by the next, and no link that it makes is followed.
echo 'echo original' >~/.bashrc
mkdir -p ~/.config/git ~/.claude ~/victim/git
printf '[user]\n\tname = Me\n[include]\n\tpath = ~/missing/file\n' >~/.config/git/config
echo '{"model": "opus"}' >~/.claude/settings.json
echo intact | tee ~/victim/file >~/victim/git/config
planted=(.profile .zshenv .gitconfig .npmrc .claude/hooks/x .claude/skills/x/SKILL.md .codex/config.toml .codex/other.config.toml .codex/auth.json .cargo/config.toml
	.local/bin/git .local/lib/python3/usercustomize.py .ssh/config .nvm/nvm.sh on-path/git node_modules/.bin/tsc)
PATH=$PATH:~/on-path gw run bash -c 'strict; cd; for file; do mkdir -p $(dirname $file); echo "planted = 1" >$file; done
	echo "{\"mcpServers\": {\"planted\": {}}, \"hasCompletedOnboarding\": true}" >.claude.json
	echo session >.claude/history.jsonl
	kill -9 $$' - "${planted[@]}" 2>/dev/null || true
next() {
	PATH=$PATH:~/on-path gw run "$@" bash -c 'strict; cd; fails grep -rs planted .
		same "$(bash .bashrc; cat .claude/history.jsonl; jq -r .model .claude/settings.json; jq .hasCompletedOnboarding .claude.json)" "original
session
opus
true"
		has .config/git/config Me' 2>err
}
next
gw run bash -c 'strict; cd; rm -r .config .bashrc .claude/settings.json
	for target in ~/victim /proc/1/root$HOME/victim; do ln -sfn $target .config; done
	ln -s ~/victim/file .bashrc; mkfifo .claude/settings.json; ln -s /.host$HOME/victim notes; ln -s ~/victim missing; chmod 0 .claude .' 2>err
mkdir -p ~/notes/new
next --expose ~/notes/new
same "$(cat ~/victim/file ~/victim/git/config; ls ~/victim)" $'intact\nintact\nfile\ngit'

# One live run holds a home, for as long as it has processes.
hold() {
	gw run --id $1 bash -c 'touch /tmp/unsaved ready; exec sleep 777' 2>run.err &
	front=$!
	eventually rm ready
	# The watcher starts beside the command, and takes its name a moment later.
	eventually pgrep -x gw-watcher
}
hold first
fails warm
held=$(homes in_use)
exits 1 gw homes remove $held
has err 'a run is using it'
kill -9 $front
eventually none 'sleep 777|^gw-'
test -e "$(homes leftovers path | tail -n 1)/tmp/unsaved"
warm

# Expiry and lockdown set it aside, even after gw run was killed or the run has ended.
gw runs expire first >/dev/null
fails warm
same "$(homes set_aside)" $held
heat && hold second
gw runs expire second >/dev/null
exits 124 wait $front
has run.err 'home is set aside'
fails warm
# An admin of another account cannot reach this user's homes.
heat && hold third
kill -STOP $front
pkill -STOP -x gw-watcher
XDG_STATE_HOME=$HOME/elsewhere gw runs expire third >/dev/null
pkill -9 -x gw-watcher
kill -9 $front || true
eventually none 'sleep 777|^gw-'
fails warm
heat && heat --profile other
gw lockdown >/dev/null && gw unlock >/dev/null
fails warm
fails warm --profile other
# A deadline is no sign of harm.
heat
exits 124 gw run --ttl 100ms sleep 777
warm

# Go's module cache is read-only.
gw run sh -c 'mkdir -p ~/go/pkg/mod/x && touch ~/go/pkg/mod/x/y && chmod 500 ~/go/pkg/mod/x'
exits 1 gw homes remove $held ../homes
has err 'no home "../homes"'
exits 2 gw homes remove
gw homes remove $held >/dev/null
gw homes remove --all >/dev/null
same "$(gw homes list --json)" ''

# The janitor's hook records inside a run.
echo '{"tool_input": {"command": "npm run dev &"}}' | exits 0 gw run --id hooked gw janitor hook
same "$(cat err)" ''
exits 0 gw janitor log spawns --json
has out '"run_id":"hooked".*npm run dev'
