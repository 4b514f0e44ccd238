# Whatever the command leaves is ended, told and recorded.
need pgrep python3
serve '[http.github]
url = "http://127.0.0.1:9"
secret = "token"'
gw janitor whitelist add 'sleep 777' >/dev/null
cat >server.py <<'END'
import os, socket, time
s = socket.create_server(("127.0.0.1", 0))
open("port.new", "w").write(str(s.getsockname()[1]))
os.rename("port.new", "port")
time.sleep(777)
END

for run in 'gw run' 'gw run --no-confine'; do
	exits 3 $run bash -c 'strays; python3 server.py --password=hunter2 & eventually test -e port; exit 3'
	none 'sleep 777|server.py'
	rm graceful
	has err 'ended 7 processes'
	has err "server.py --password=\*\*\* \(freed port $(cat port)\)"
	rm port
done
grep -qa server.py "$GW_HOME/audit.db"
fails grep -qa hunter2 "$GW_HOME/audit.db"

# A process that blanks its command line is still told by some name.
mkfifo silent
blank='(exec -a "$0" cat 0<>silent) & eventually pgrep -x -P $$ cat; eventually grep -qzxF "$0" /proc/$!/cmdline'
exits 0 gw run bash -c "$blank" ''
has err '[0-9] \[cat\]$'
exits 0 gw run bash -c "$blank" '   '
has err '[0-9] \[no command line\]$'

# A deep tree that ignores TERM.
echo 'if [ $1 = 0 ]; then : >$2; exec sleep 777; fi; sh deep.sh $(($1 - 1)) $2; :' >deep.sh
deep='trap "" TERM; setsid sh deep.sh 100 $0 & eventually test -e $0'
gw run bash -c "$deep" confined 2>confined.err &
exits 0 gw run --no-confine bash -c "$deep" unconfined
wait $!
none 'sleep 777|deep.sh'
has err 'ended 101 processes'
has confined.err 'ended 101 processes'
has err "and 91 more"

exits 77 gw run gw http github DELETE /repos/acme
has err 'was refused 1 action'
has err 'policy_denied: github DELETE /repos/acme'
