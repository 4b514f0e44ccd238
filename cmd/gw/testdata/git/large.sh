# In a folder too large to walk during a short run, the user's repositories stay as they are.
serve
repository project
cd project
mkdir -p many/{1..60}/{1..100}
far=many/60/100/a/b
repository $far/users
hook $far/users/.git/hooks/post-commit true
git -C $far/users config core.pager less

# What `git status` would run is gone when gw run returns, and the rest soon after.
inside "cp -r $far/users $far/linked; git add $far/linked 2>/dev/null; git -C $far/linked config core.fsmonitor \"\$(payload linked)\""
use
eventually settled
inside "git -C $far/users config core.fsmonitor \"\$(payload users)\""
git config core.editor ed
inside true
eventually settled
use $far/users
same "$(git config core.editor) $(git -C $far/users config core.pager)" 'ed less'
test -x $far/users/.git/hooks/post-commit

# One run prepares the parts of a repository, and the next only renames them.
inside "mkdir $far/parts; cd $far/parts; hook hooks/pre-commit; git config -f config core.fsmonitor \"\$(payload parts)\"
	mkdir -p o r; echo 'ref: refs/heads/main' >H"
eventually settled
inside "cd $far; mv parts/o parts/objects; mv parts/r parts/refs; mv parts/H parts/HEAD; mv parts .git"
eventually settled
use $far
