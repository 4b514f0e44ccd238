# The guard works while the run goes on, and whichever of gw's processes are killed.
serve
repository project
cd project
plant='git config core.fsmonitor "$(payload setting)"; hook .git/hooks/pre-commit
	rm -rf a; repository a/b; git -C a/b config core.fsmonitor "$(payload nested)"; git add a/b 2>/dev/null'
clean() { fails grep -q fsmonitor .git/config a/b/.git/config; }
git config core.pager less

begin "$plant" 'git config user.name Inside; test -e .git/hooks/pre-push'
test ! -e .git/hooks/pre-commit
eventually clean
use
# What the user does meanwhile stays, or is saved and named.
git remote add origin https://example.com/a
hook .git/hooks/pre-push true
git config core.editor ed
eventually bash -c 'find ~ -path "*/runs/*" -name pre-push | grep -q .'
eventually fails git config --local core.editor
end
same "$(git config remote.origin.url) $(git config user.name) $(git config core.pager)" 'https://example.com/a Inside less'
test -x .git/hooks/pre-push
has "$(sed -n 's|.*core.editor.*project/.git/config; .* append \(.*\) to the file|\1|p' ~/err)" 'editor = "ed"'
git remote remove origin

begin "$plant"
kill -KILL $run
eventually settled
use
inside true
has ~/err 'after run .*: set aside core.fsmonitor from .*/project/.git/config'
has ~/err 'after run .*: set aside .*/hooks/pre-commit'

# With its guard stopped, the run plants freely. Then all of gw dies at once.
helpers() { pgrep -P $run; }
for killed in 'helpers' 'echo $run; helpers'; do
	begin : "$plant; touch .git/planted; sleep 100"
	watcher=$(pgrep -P $run -f watch)
	kill -STOP $watcher
	touch .git/end; eventually rm .git/planted
	fails clean
	if [ "$killed" = helpers ]; then
		kill -KILL $watcher; fails wait $run
	else
		kill -KILL $(eval "$killed"); fails wait $run
		eventually none 'sleep 100'
		inside true
	fi
	has ~/err 'set aside core.fsmonitor from .*/a/b/.git/config'
	use
	same "$(git config core.pager)" less
	test -x .git/hooks/pre-push
done

# Two runs keep each other's work, and neither takes the other's plant for the user's.
begin 'git config core.askPass first' 'same "$(git config core.askPass)" first; for i in $(seq 30); do git config branch.a$i.merge x; done'
inside 'git config core.sshCommand second; eventually fails git config --local core.sshCommand; same "$(git config core.sshCommand)" second
	for i in $(seq 30); do git config branch.b$i.merge x; git config alias.b$i "!x"; done'
end
same "$(git config --local --get-regexp '^branch' | wc -l) $(git config core.pager)" '60 less'
fails git config --local --get-regexp 'askpass|sshcommand|alias'
