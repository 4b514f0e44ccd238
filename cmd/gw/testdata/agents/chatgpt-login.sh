# Codex has a login in a folder that runs may write, so that the token which it renews is not lost.
init chatgpt-login
has out 'gw run --write .CODEX_HOME -- codex'
export CODEX_HOME=~/.codex-runs
claims=$(jq -n '{"https://api.openai.com/auth": {chatgpt_plan_type: "plus", chatgpt_account_id: "account"}}' | basenc --base64url -w 0 | tr -d =)
put .codex-runs/auth.json <<END
{"auth_mode": "chatgpt", "last_refresh": "2020-01-01T00:00:00Z",
 "tokens": {"id_token": "e30.$claims.c2ln", "access_token": "old", "refresh_token": "old", "account_id": "account"}}
END
exits 0 gw run --write $CODEX_HOME -- codex exec --disable enable_request_compression '[[shell echo $((6 * 7))th]]' </dev/null
has out 42th
same "$(jq -r .tokens.refresh_token $CODEX_HOME/auth.json)" renewed
