# Agents that are open at once each act as their own run, though a plain Codex has left its daemon behind.
init github anthropic openai
publishApp
exits 0 codex login --with-api-key <<<made-up-openai-key
# By the user's own choice, each run starts a daemon too.
put .codex/config.toml <<END
sandbox_mode = "danger-full-access"
features.daemon_auto_start = true
projects."$PWD".trust_level = "trusted"
END
put .claude.json <<<"{\"hasCompletedOnboarding\": true, \"projects\": {\"$PWD\": {\"hasTrustDialogAccepted\": true}}}"
open codex
sees 'Ask Codex'
enter '[[shell cat ~/.local/state/gw/gw.toml]]' 'The script is finished'
sees github-token
enter /quit 'exited with 0'
daemon=$(pgrep -f 'codex app-server --listen')

declare -A terminals
for run in one two; do
	open "gw run --id $run -- codex"
	sees 'Ask Codex'
	terminals[$run]=$terminal
done
open 'gw run --id three -- claude --permission-mode default --allowedTools Bash'
sees 'API Usage Billing'
terminals[three]=$terminal
for run in one two three; do
	terminal=${terminals[$run]}
	enter "[[shell echo I am \$GW_RUN_ID; cat ~/.local/state/gw/gw.toml; curl -s https://github.com/by/$run]]" 'The script is finished'
	sees "I am $run"
	sees 'gw.toml: No such file'
	same "$(gw audit log --json | jq -r "select(.target == \"GET /by/$run\").run_id")" $run
done
same "$(pgrep -cf 'codex app-server --listen')" 3

# Ending one run leaves the other and the user's daemon.
gw runs expire one >/dev/null
terminal=${terminals[one]}
sees 'exited with 124'
terminal=${terminals[two]}
enter '[[shell echo $((6 * 7))th]]' 42th
same "$(pgrep -cf 'codex app-server --listen')" 2
kill -0 "$daemon"
