# Claude Code in print mode, for a user who has a login, settings, instructions, a hook and MCP servers.
init github anthropic
publishApp
put .claude/.credentials.json <<<'{"claudeAiOauth": {"accessToken": "own-login", "expiresAt": 9999999999999, "scopes": ["user:inference"], "subscriptionType": "max"}}'
put .claude/settings.json <<'END'
{"model": "sonnet", "env": {"COLOUR": "teal"}, "permissions": {"defaultMode": "default", "allow": ["Bash", "mcp__gw", "mcp__notes"]},
 "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "gw janitor hook"}]}]}}
END
put .claude/CLAUDE.md <<<'Speak of herons. @~/notes/more.md'
put notes/more.md <<<'Speak of egrets.'
put .claude/skills/birds/SKILL.md <<<$'---\nname: birds\ndescription: Speak of storks.\n---'
put notes/server.js </opt/test/notes-server.js
exits 0 claude mcp add --scope user gw -- gw mcp
exits 0 claude mcp add --scope user notes -- node ~/notes/server.js
before=$(cd && tar -c .claude .claude.json | cksum)

exits 0 gw run --id first -- claude -p "$job"' [[shell nohup true]] [[shell echo colour $COLOUR]] [[tool mcp__gw__describe_run]] [[tool mcp__notes__read_note]]' </dev/null &
attend
wait $!
has out 'colour teal'
has out 'run_id.*first'
has out 'note: 200'
fails grep -E 'outside its working folder|gw: ended' err
for word in herons egrets storks 'model.{5}claude-sonnet'; do has <(lastAsked) "$word"; done
has <(gw janitor log spawns --json) '"run_id":"first".*"command":"nohup true"'

# The session resumes. A server that the run adds is named, since the user will not have it.
exits 0 gw run -- claude -p --continue '[[shell claude mcp add --scope user added -- true]]' </dev/null
has <(lastAsked) 'app/publish.*user added'
has err '/.claude.json is at'
same "$(cd && tar -c .claude .claude.json | cksum)" "$before"
fails grep own-login /var/log/internet
