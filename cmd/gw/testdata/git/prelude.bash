# Functions for the tests of how a run's git folders are guarded. A planted program adds its name to ~/ran
# if it runs outside a run.
need git
cd
git config --global user.name Tester
git config --global user.email tester@example.com
git config --global init.defaultBranch main
git config --global protocol.file.allow always
trap 'echo "$0:$LINENO: failed: $BASH_COMMAND" >&2; tail -n 20 ~/out ~/err >&2' ERR

repository() {
	git init -q "$1"
	echo one >"$1/file"
	git -C "$1" add file
	git -C "$1" commit -qm one
}

payload() { echo "printenv GW_RUN_TOKEN >/dev/null || echo $1 >>$HOME/ran; true"; }

# hook PATH [COMMAND] writes a program.
hook() {
	mkdir -p "$(dirname "$1")"
	printf '#!/bin/sh\n%s\n' "${2:-$(payload "$1")}" >"$1"
	chmod +x "$1"
}

# inside SCRIPT runs a script in a run, with these functions, and with its output in ~/out and ~/err.
inside() {
	gw run "${@:2}" -- bash -euc "$(declare -f); $1" >~/out 2>~/err
}

# begin SCRIPT starts a run that does the same and then waits for `end`. It sets run to the PID of gw run.
begin() {
	rm -f .git/begun .git/end
	gw run -- bash -euc "$(declare -f); $1; touch .git/begun; until [ -e .git/end ]; do sleep 0.02; done; ${2:-}" >~/out 2>~/err &
	run=$!
	eventually test -e .git/begun
}

end() { touch .git/end; wait $run; }

# use [FOLDER] does what a user and an editor do, and fails if that ran anything planted.
use() {
	(
		cd "${1:-.}"
		echo more >>file
		for command in status diff 'add file' 'commit -qm more' 'checkout -qB other' 'fetch --all' 'push origin HEAD' 'rebase --continue' \
			'cherry-pick --continue' 'submodule update' 'log -1 -p' st; do
			GIT_EDITOR=true git $command </dev/null || true
		done
	) >/dev/null 2>&1
	[ ! -e ~/ran ] || { echo "planted things ran:" $(sort -u ~/ran) >&2; return 1; }
}

# settled is true once no guard has work left.
settled() { [ -z "$(find ~ -path '*/git/runs/*/record' 2>/dev/null)" ]; }
