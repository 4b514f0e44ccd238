# Another user takes the gateway's paths under /tmp. This is the init of new PID and mount namespaces.
set -euo pipefail
[ $$ = 1 ]
trap 'echo "failed at line $LINENO"; cat /run/*.log' ERR
exec 3<"$1"
mount -t proc proc /proc
for folder in /run /tmp; do mount -t tmpfs -o "mode=$(stat -c %a $folder)" tmpfs $folder; done
install -D /dev/fd/3 /run/bin/gw
exec 3<&-
cd /
install -d -o 61001 -g 61001 -m 700 /run/owner
install -d -o 61002 -g 61002 -m 700 /run/other

as() { setpriv --reuid "$1" --regid "$1" --clear-groups env "${@:2}"; }
owner() { as 61001 HOME=/run/owner GW_HOME=/run/owner/gw "$@"; }
other() { as 61002 HOME=/run/other GW_HOME=/run/other/gw "$@"; }
agent() { as 61003 HOME=/nonexistent "$@"; }
says() { grep -q -- "$1" <<<"$2" || { echo "no '$1' in: $2" && false; }; }
fails() {
  if output=$("${@:2}" 2>&1 </dev/null); then echo "it worked: ${*:2}" && false; else says "$1" "$output"; fi
}
eventually() {
  for _ in {1..1200}; do "$@" >/dev/null 2>&1 && return || sleep 0.05; done
  false
}
configure() { "$1" sh -c 'mkdir -p -m 700 "$GW_HOME" && cat >"$GW_HOME/gw.toml"'; }
serve() {
  "$1" gw serve >>"/run/$1.log" 2>&1 &
  eventually "$1" gw status
}
# The impostor is a gateway of the other user's, whose log shows every token that reaches it.
take_over() {
  local daemon
  daemon=$(owner gw status --json | sed 's/.*"pid":\([0-9]*\).*/\1/')
  kill -STOP "$daemon"
  eventually grep -q '^State:.T' "/proc/$daemon/status"
  rm -r "$1"
  configure other <<<"socket_dir = '$1'"
  serve other
  kill -CONT "$daemon"
}
nothing_arrived() {
  [ -z "$(other gw audit log --json)" ]
  other gw stop
}

serve owner
eval "$(owner gw runs create --env | grep -E ' GW_(RUN_TOKEN|SOCKET)=' | sed 's/^export //')"
run=("GW_RUN_TOKEN=$GW_RUN_TOKEN" "GW_SOCKET=$GW_SOCKET")
folder=${GW_SOCKET%/*}
namespace=(unshare --user --map-root-user)
owner "${namespace[@]}" true || namespace=(env)
for user in owner agent; do
  $user "${run[@]}" gw status
  $user "${run[@]}" "${namespace[@]}" gw status
done

take_over "$folder"
says "problem: socket_dir $folder belongs to user 61002" "$(owner gw status)"
fails 'no run was created' owner gw runs create
fails 'no run was created' owner gw run -- true
for command in 'http api GET /' 'ssh host true' 'ssh-shim host true' 'run --attach -- true' mcp status; do
  fails 'user 61002 listens on' owner "${run[@]}" gw $command
done
fails 'user 61002 listens on' agent "${run[@]}" gw http api GET /
fails 'nothing was sent' owner "${run[@]}" "${namespace[@]}" gw http api GET /
nothing_arrived

# Once the folder is gone, the run goes on.
rm -r "$folder"
eventually agent "${run[@]}" gw status
owner gw stop

# The name of any other folder does not say whose it is, but the run's variables do.
configure owner <<<"socket_dir = '/tmp/sockets'
admin_socket = '/tmp/admins/admin.sock'"
serve owner
eval "run=($(owner gw runs create --env | sed 's/^export //'))"
agent "${run[@]}" gw status
take_over /tmp/sockets
fails 'user 61002 listens on' agent "${run[@]}" gw http api GET /
nothing_arrived
owner gw stop

# Secrets are not sent to another user's admin socket, or home.
rm -r /tmp/admins
configure other <<<"admin_socket = '/tmp/admins/admin.sock'
admins = [61001]"
serve other
fails 'user 61002 listens on' owner gw secrets set token
other sh -c 'mkdir /tmp/home && ln -s /tmp/admins/admin.sock /tmp/home/'
fails 'belongs to another user' owner gw secrets set token --home /tmp/home
