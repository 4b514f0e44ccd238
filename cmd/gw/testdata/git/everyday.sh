# Everyday work succeeds without a word from git or gw, and lasts.
serve
repository library
repository project
cd project
git submodule -q add ../library module
git commit -qm module
git clone -q --bare . .git/upstream.git
git clone -q --bare ../library .git/library.git
git worktree add -q ../sibling
git config core.pager 'less -R'
hook .git/hooks/post-commit 'echo committed >>"$(git rev-parse --git-common-dir)/commits"'
mkdir folder

inside '
	git remote add origin "$PWD/.git/upstream.git"
	git remote add ssh git@example.com:a/b.git
	git remote add web https://example.com/a/b.git
	git config user.name Other
	git checkout -qb topic; echo two >>file; git commit -qam two
	git push -qu origin topic; git branch -m renamed; git pull -q --rebase
	echo three >>file; git stash -q; git stash pop -q; git commit -qam three
	git rebase -q --exec "echo step >>.git/steps" HEAD~2
	git clone -q .git/library.git clone; git init -q new; git -C new commit -q --allow-empty -m new
	git worktree add -q tree; git -C tree commit -q --allow-empty -m tree
	git submodule -q add "$PWD/.git/library.git" second; git commit -qm second
	git submodule -q deinit module; git config submodule.module.url "$PWD/.git/library.git"; git submodule -q update --init
	git mv second moved; git commit -qm moved
	git sparse-checkout set --no-cone "/*"; git gc -q'
fails grep -v Executing ~/err
same "$(git config branch.renamed.remote) $(git config user.name) $(git config core.pager)" 'origin Other less -R'
same "$(git remote | xargs) $(wc -l <.git/steps) $(wc -l <.git/commits)" 'origin ssh web 2 5'
for each in module moved tree clone new; do same "$(git -C $each rev-parse --show-toplevel)" "$PWD/$each"; done
same "$(git status --porcelain | xargs)" '?? clone/ ?? new/ ?? tree/'

for where in folder ../sibling module; do
	cd ~/project/$where
	inside 'git remote add more https://example.com/more; git checkout -qb work-$$-$RANDOM; echo x >x; git add x; git commit -qm x; git remote remove more'
	same "$(cat ~/err) $(git log -1 --format=%s)" ' x'
	inside 'git config core.fsmonitor "$(payload fsmonitor)"; hook "$(git rev-parse --git-path hooks)/pre-commit"'
	use
done
eventually settled
same "$(find ~/project ~/sibling -name '.gw-*' -o -name '*.set-aside' -o -name '*.lock')" ''

# A folder becomes a repository during the run.
mkdir ~/plain; cd ~/plain
inside 'git init -q; git remote add origin https://example.com/a; git commit -q --allow-empty -m first'
same "$(cat ~/err) $(git log --format=%s) $(git remote)" ' first origin'
