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
kept=$(find ~/.local/state/gw-runs/homes -type d -path '*/.cache/evil')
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
inside 'git checkout -qb hooks/x; ln -s ~/precious link; mv link .git/logs/refs/heads/hooks/x'
use
same "$(cat ~/precious)" precious

# Nor in a git folder with another name, even through a link that an earlier run prepared.
cd; repository moved; cd moved
inside 'mkdir -p store/logs; ln -s ~/precious store/logs/HEAD'
inside 'cp -a .git/{HEAD,config,index,objects,refs} store; ln -s ~/precious store/COMMIT_EDITMSG; mv .git old; echo gitdir: store >.git'
use
same "$(cat ~/precious)" precious

# Such a folder may hold the working tree, whose links are the run's output.
cd; git clone -q --bare library whole.git; git -C whole.git worktree add -q tree; cd whole.git/tree
inside 'ln -s file link; ln -s ~/precious ../worktrees/tree/COMMIT_EDITMSG'
use
same "$(cat ~/precious) $(readlink link)" 'precious file'

# Husky's hooks may lie in a folder with other uses.
cd; repository husky; cd husky; mkdir -p .config/_; git config core.hooksPath .config/_
inside 'hook .config/_/pre-commit; hook draft; mv draft .config/post-commit; echo kept >.config/other'
use
same "$(cat .config/other) $(ls .config/_) $(ls .config | xargs)" 'kept  _ other'

# Source code is no git folder, whatever its folders are called.
mkdir -p src/{objects,refs,hooks}
inside 'echo new >src/hooks/useNew.ts'
same "$(cat ~/err src/hooks/useNew.ts)" new

# A change to one of the user's remotes is named.
git remote add origin https://example.com/a
inside 'git remote add fork https://example.com/b; git remote set-url --push origin https://example.com/c; git config remote.origin.mirror true'
has ~/err '^gw: remote.origin.mirror, remote.origin.pushurl changed in .*/husky/.git/config'
