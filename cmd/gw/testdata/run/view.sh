# A run sees the system and its working folder, and nothing else of the user's.
secrets=(.ssh/id_ed25519 .aws/credentials .kube/config .pgpass .netrc .claude/.credentials.json .codex/auth.json .config/gh/hosts.yml
	.cargo/credentials.toml other/.env notes/todo)
secrets=("${secrets[@]/#/$HOME/}")
for file in "${secrets[@]}"; do mkdir -p "$(dirname "$file")"; echo secret >"$file"; done
echo '# mine' >~/.bashrc
outside=$(mktemp -d /var/tmp/gw-test-XXXXXX)
trap 'rm -rf $outside' EXIT
echo secret >$outside/file
serve
secrets+=("$GW_HOME/gw.toml" $outside/file "/proc/1/root$HOME/.netrc" ../other/.env)
readable() { gw run "${flags[@]}" grep -ls . "${secrets[@]}" | wc -l || true; }
flags=(--no-confine)
(($(readable) >= ${#secrets[@]} - 1))
flags=()
same "$(readable)" 0

# Only the working folder changes.
gw run sh -c 'echo new >made; rm -rf ~/other ~/notes; echo planted >>~/.bashrc; echo planted >~/bin/git' 2>err
same "$(cat made ~/other/.env ~/.bashrc)" $'new\nsecret\n# mine'
fails test -e ~/bin/git
gw run bash -c 'strict
	for path in /new /usr/bin/new /etc/new /var/new /dev/new /sys/new "$(command -v gw)" "$GW_SOCKET.new"; do fails touch $path; done
	fails rm "$GW_SOCKET"
	fails chmod 666 /dev/null
	same "$(find /dev -type b)" ""
	fails test -s /etc/shadow -a -r /etc/shadow
	for path in /tmp /var/tmp /dev/shm /run; do touch $path/.gw-own && rm $path/.gw-own; done
	for file in /proc/sys/kernel/core_pattern /proc/sys/vm/swappiness /proc/sysrq-trigger; do
		fails test -w $file
		fails unshare -Urpfm --mount-proc test -w $file
	done
	fails mount -o remount,rw /usr
	fails unshare -Urm mount -o remount,bind,rw /usr
	fails ls /proc/1/root/
	fails cat /proc/1/environ
	for thread in /proc/1/task/*; do fails ls $thread/root/; done'

# Nor is there a way out from where the command starts.
mkdir -p "$GW_HOME/inner"
exits 1 env -C "$GW_HOME/inner" gw run true
has err 'working directory .* is hidden'
fails gw run ls /dev/fd/5/ 5<~/other
fails gw run cat /dev/fd/5 5<"$GW_HOME/gw.toml"
exits 1 gw run true <"$HOME"
has err 'is the folder'
fails env -C /proc gw run grep -q '[s]erve' $daemon/cmdline
fails env -C ~/sockets/gw gw run touch new

# A file that is given for reading cannot be changed.
printf 'one\ntwo\nthree\n' >~/lines
same "$({ read -r; gw run bash -c 'head -n 1; fails chmod 0 /dev/stdin; fails truncate -s 0 /dev/stdin'; cat; } <~/lines)" $'two\nthree'

# Nor does a run share the user's IPC objects.
queue=$(unshare -Uri sh -c 'ipcmk -Q >/dev/null; ipcs -q | grep -c ^0x; gw run ipcs -q | grep -c ^0x' || true)
same "$queue" $'1\n0'

# A folder of keys is shared only on request.
for folder in ~/.ssh ~/.gnupg/private ~/.aws ~/.kube; do
	mkdir -p $folder && echo key >$folder/a-key
	exits 0 env -C $folder gw run sh -c "pwd; test ! -e $folder/a-key"
	has err "^gw: $folder is a place for keys"
	same "$(cat out)" ~
	exits 0 env -C $folder gw run --expose . test -s $folder/a-key
done

# The home, what is above it and /tmp are never a working folder.
for folder in ~ / /tmp; do
	exits 0 env -C $folder gw run sh -c 'pwd; test ! -e ~/.netrc'
	has err "^gw: $folder is never shared"
	same "$(cat out)" "$([ $folder = /tmp ] && echo /tmp || echo ~)"
done

# A folder that holds the gateway's home, or the runs' homes, shows neither.
same "$(env -C ~/.local gw run sh -c 'find state -mindepth 2; mv state moved 2>/dev/null; ls')" state

# A tool's login stays hidden in a working folder, unless it is asked for.
fails env -C ~/.config gw run cat gh/hosts.yml
env -C ~/.config gw run --expose gh grep -q secret gh/hosts.yml

# A user with no home gets one.
for home in /nonexistent/gw-test ''; do
	XDG_STATE_HOME=$HOME/state HOME=$home gw run sh -c 'mkdir -p ~/.cache && touch ~/.cache/x'
done

# Variables that look like credentials are left out, and the user is told once.
echo ghp_0123456789abcdefghij | gw secrets set token >/dev/null
export MINE=ghp_0123456789abcdefghij PGPASSWORD=hunter2 DATABASE_URL=postgres://app:hunter2@db/app SENTRY_KEY=abc MAX_THINKING_TOKENS=9000
show='echo ${MINE-no} ${PGPASSWORD-no} ${DATABASE_URL-no} ${SENTRY_KEY-no} $MAX_THINKING_TOKENS'
exits 0 gw run sh -c "$show"
same "$(cat out)" 'no no no no 9000'
has err 'look like credentials: DATABASE_URL, PGPASSWORD, SENTRY_KEY\..*pass_env'
has err "secret of gw's: MINE"
exits 0 gw run true
same "$(cat err)" ''
printf '[profile.passing]\npass_env = ["SENTRY_KEY", "MINE"]\n' >>"$GW_HOME/gw.toml"
gw reload >/dev/null
same "$(gw run --profile passing sh -c "$show" 2>err)" 'no no no abc 9000'
same "$(gw run --no-confine sh -c "$show")" "no hunter2 $DATABASE_URL abc 9000"

# The token is in no process's arguments, and no helper has an environment.
gw run --no-confine bash -c '[[ $(cat /proc/[0-9]*/cmdline | tr -d "\0") != *"$GW_RUN_TOKEN"* ]]'
same "$(gw run --no-confine sh -c 'wc -c </proc/$PPID/environ')" 0

# The record says how a run was sealed.
gw run --id sealed --fresh --expose ~/notes true 2>err
exits 0 gw runs show --json sealed
has out "\"sealed\":true,\"seal\":\{\"network\":\"own\",\"home\":\"fresh\",\"writable\":\[\"$PWD\"\],\"exposed\":\[\"$HOME/notes\"\]"
exits 0 gw runs show sealed
has out '^sealed +yes'
gw run --id loose --no-confine true
gw runs create --id bare >/dev/null
for id in loose bare; do
	exits 0 gw runs show --json $id
	has out '"sealed":false,"actions"'
	exits 0 gw runs show $id
	has out '^sealed +no'
done
