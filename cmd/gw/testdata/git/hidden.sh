# No commit records a hidden file as emptied or deleted.
serve '[profile.default]
hide = [".env", "private", "local.key", "my key", "module/.env"]'
repository library
echo SAMPLE=2 >library/.env; git -C library add .env; git -C library commit -qm env
repository project
cd project
git submodule -q add ../library module
echo SAMPLE=1 >.env; hook private/deep/tool true; ln -s deep/tool private/link
git add -A; git commit -qm tracked
echo '*.log' >~/ignored; git config --global core.excludesFile '~/ignored'
for secret in .env module/.env private/new local.key 'my key'; do echo s3cret >"$secret"; done

inside '
	fails grep -r s3cret .env module/.env private local.key
	same "$(git status --porcelain)" ""
	echo two >>file; git commit -qam two
	touch new a.log; git add -A; git commit -qm new
	echo three >>file; touch untracked; git stash -qu; git checkout -qb other HEAD~; git checkout -q main; git stash pop -q
	git reset -q --hard; git clean -qfd; git checkout -q .
	echo two >>module/file; git -C module commit -qam two'
same "$(cat ~/err)" ''
same "$(git diff --name-only HEAD~2 HEAD | xargs) $(git -C module diff --name-only HEAD~ HEAD)" 'file new file'
same "$(cat .env module/.env private/new local.key | xargs)" 's3cret s3cret s3cret s3cret'
same "$(git status --porcelain | xargs)" 'M .env M module ?? local.key ?? my key ?? private/new'

# Git cannot replace a hidden file with another branch's version, but keeps that version in its commits.
git checkout -qb differs; git add .env local.key; git commit -qm differs; git checkout -q main
echo other >local.key
inside 'git checkout -q differs || true; echo four >>file; git commit -qam four; echo five >>file; git add -A; git commit -qm five'
same "$(git branch --show-current) $(git diff --name-only HEAD~2 HEAD -- . ':!module') $(cat local.key)" 'differs file other'

# A hidden folder is a copy, in which a checkout can add and remove files.
git checkout -qb adds; echo added >private/added; git add private/added; git rm -q private/link; git commit -qm adds; git checkout -q differs
inside 'git checkout -q adds; echo six >>file; git commit -qam six; echo work >private/notes'
same "$(git diff --name-only HEAD~ HEAD -- . ':!module') $(ls private | xargs)" 'file deep link new'
same "$(cat "$(sed -n "s/.*hidden .*private is unchanged.* is at //p" ~/err)/notes")" work

# The user's list of ignored files is not read through a link that a run could have made.
echo s3cret >~/key; ln -sf project/list ~/ignored
inside 'ln -s ~/key list'
inside 'fails grep -r s3cret /run/gw-run/git'

# gw asks git what is tracked, but never a git that a run could have written.
mkdir tools below
inside 'hook tools/git "touch $HOME/ran"'
env -C below PATH="$PWD/tools:$PATH" gw run true
test ! -e ~/ran
