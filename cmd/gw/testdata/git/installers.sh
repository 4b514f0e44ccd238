# What a run installs works for the run, and is then the user's to keep.
serve
repository project
cd project
hook .git/hooks/post-commit 'touch users-hook'
git config core.pager less
cp .git/config ~/before

taken='taken() { ! git config --local "$1" | grep -q "$2"; }'
inside "$taken"'
	hook .git/hooks/pre-commit "touch installed"; git commit -q --allow-empty -m a; rm installed users-hook
	hook .husky/_/pre-commit "touch husky"; git config core.hooksPath .husky/_; git config core.pager more
	eventually taken core.hooksPath husky; eventually taken core.pager more
	git commit -q --allow-empty -m b; rm husky; same "$(git config core.pager)" more
	repository "odd [name]*"; cd odd*
	hook .git/hooks/pre-commit "touch nested"; eventually test ! -x .git/hooks/pre-commit
	git commit -q --allow-empty -m c; rm nested
	git worktree add -q ../tree; git -C ../tree commit -q --allow-empty -m d; rm ../tree/nested
	mkdir ../.vscode; echo {} >../.vscode/tasks.json; echo {} >../.mcp.json'
same "$(git config -f .git/config --list | sort)" "$(git config -f ~/before --list | sort)"
fails grep -E '^\s*$' .git/config
same "$(ls .git/hooks odd*/.git/hooks | grep -v -e sample -e : | xargs)" post-commit
has ~/err 'set aside core.hookspath, core.pager from .*/project/.git/config'
has ~/err 'settings changed.*/.mcp.json, .*/.vscode/tasks.json'
has "$(sed -n 's|.*project/.git/hooks/pre-commit.* it is now ||p' ~/err)" 'touch installed'
same "$(grep -c 'odd.*/hooks/pre-commit' ~/err)" 1
cat "$(sed -n 's/.*to keep that, append \(.*\) to the file/\1/p' ~/err)" >>.git/config
same "$(git config core.hooksPath)" .husky/_

# Now the hooks in the working tree are the user's, and a run changes only its copy of them.
hook .husky/_/pre-commit 'sh .husky/pre-commit'; echo true >.husky/pre-commit
git add .husky; git commit -qm husky
inside 'git worktree add -q second; git -C second commit -q --allow-empty -m e; echo touch changed >.husky/pre-commit; git commit -qam f; rm changed'
same "$(cat .husky/pre-commit) $(git show HEAD:.husky/pre-commit) $(git -C second status --porcelain)" 'true touch changed '
same "$(grep -c 'set aside' ~/err)" 1

# So is the script behind a hook that is a link.
git config --unset core.hooksPath
hook scripts/check true; ln -s ../../scripts/check .git/hooks/pre-commit
inside 'payload linked >>scripts/check'
use
same "$(tail -n 1 scripts/check)" true
