# What a run's home does for the agents. TestAgents shows that the real ones agree.
need jq
serve
mkdir ~/.claude ~/.codex ~/victim

# A choice stays for the next run, unnamed. A hook is named, and does not stay.
exits 0 gw run bash -c 'mkdir -p ~/.claude; echo "{\"theme\": \"light\"}" >~/.claude/settings.json'
fails grep settings.json err
exits 0 gw run sed -i 's/"theme"/"hooks": {"Stop": []}, &/' ~/.claude/settings.json
has err 'settings.json is at'
same "$(gw run jq -c . ~/.claude/settings.json)" '{"theme":"light"}'

# The user's own value wins over gw's.
echo 'features.daemon_auto_start = true' >~/.codex/config.toml
exits 0 gw run cat ~/.codex/config.toml
has out 'daemon_auto_start = true'
has out 'check_for_update_on_startup = false'

# An import that is missing is not removed through a link that a run made on the way to it.
echo intact >~/victim/style.md
exits 0 gw run ln -s ~/victim ~/notes
echo 'See @~/notes/style.md' >~/.claude/CLAUDE.md
exits 0 gw run true
has ~/victim/style.md intact
