# Other writable folders are guarded too, and nothing may lead git to where a run writes unguarded.
serve
repository project
repository library
mkdir dotfiles; mv .gitconfig dotfiles/gitconfig; ln -s dotfiles/gitconfig .gitconfig
cd project
inside 'git -C ../library config core.fsmonitor "$(payload library)"; git config -f ../dotfiles/gitconfig core.fsmonitor "$(payload global)"' \
	--write ../library --write ../dotfiles
use ../library

inside 'git init -q --bare ~/.cache/evil; hook ~/.cache/evil/hooks/pre-receive; hook ~/.cache/evil/hooks/pre-commit'
kept=$(find ~ -type d -path '*/.cache/evil')
test -x "$kept/hooks/pre-receive"
inside "git remote add origin $kept; mkdir sub; echo 'gitdir: $kept' >sub/.git"
use; use sub
inside 'git config remote.origin.url ./later'
inside "ln -s $kept later.git"
use
echo precious >~/precious
inside 'rm .git/COMMIT_EDITMSG; ln -s ~/precious .git/COMMIT_EDITMSG'
use
same "$(cat ~/precious)" precious
