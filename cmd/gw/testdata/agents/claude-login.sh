# A user with a subscription. Claude Code says which of the two presets pays, and never has the credential.
put .claude/.credentials.json <<<'{"claudeAiOauth": {"accessToken": "own-login", "expiresAt": 9999999999999, "scopes": ["user:inference"], "subscriptionType": "max"}}'
put .claude.json <<END
{"hasCompletedOnboarding": true, "projects": {"$PWD": {"hasTrustDialogAccepted": true}},
 "oauthAccount": {"emailAddress": "user@example.com", "organizationName": "Own"}, "customApiKeyResponses": {"rejected": ["gw-placeholder"]}}
END

# session PRESET BILLING HEADERS
session() {
	GW_HOME=~/$1 init "$1"
	open "GW_HOME=~/$1 gw run -- claude --permission-mode default --allowedTools Bash"
	sees "$2"
	enter '[[shell (env; cat ~/.claude.json ~/.claude/.c*) | grep -cE "made-u[p]|own-logi[n]" | sed s/^/found:/]]' 'The script is finished'
	sees found:0
	has <(lastAsked) "$3"
	tmux kill-session -t "$terminal"
}
session anthropic 'API Usage Billing' 'X-Api-Key:.made-up-anthropic-key'
session claude-login 'Claude subscription' 'Anthropic-Beta:[^]]*oauth.*Authorization:.Bearer made-up-claude-login'
fails grep own-login /var/log/internet
