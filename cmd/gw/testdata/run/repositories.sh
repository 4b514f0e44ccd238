# git works in a subfolder, a worktree and a submodule, and a pointer that does not point back leads nowhere.
need git
serve
cat >~/.gitconfig <<'END'
[user]
	name = Me
	email = me@example.com
[protocol "file"]
	allow = always
[init]
	defaultBranch = main
END
quiet() { exits 0 gw run bash -c "strict; $1" && same "$(cat err)" '' && rm out err; }
echo $'out\nerr' >~/ignored && git config --global core.excludesFile '~/ignored'
for name in lib app secret; do
	git init -q ~/$name && mkdir ~/$name/sub && echo $name | tee ~/$name/top >~/$name/sub/file
	git -C ~/$name add . && git -C ~/$name commit -qm first
done
git -C ~/app submodule -q add ~/lib && git -C ~/app commit -qm lib
git -C ~/app worktree add -q ~/trees/one && git -C ~/app worktree add -q ~/trees/two
echo staged >~/trees/two/new && git -C ~/trees/two add new

edit='same "$(git status --short)" ""; echo more >>file; git commit -qam more; same "$(git show --format= --name-status)" "M	sub/file"'
for folder in app/sub trees/one/sub app/lib/sub; do
	cd ~/$folder
	quiet "$edit"
	same "$(git log -1 --format=%s)" more
	quiet 'git checkout -qb "feat$RANDOM"; echo feat >>../top; git commit -qam feat; git checkout -q -; fails grep feat ../top; git merge -q -'
	same "$(git status --short . ../top; tail -n 1 ../top)" feat
done

# The record names the top, and git is guarded from there.
cd ~/secret/sub
exits 0 gw run sh -c 'git init -q ../inner; git -C ../inner config core.fsmonitor planted; echo $GW_RUN_ID'
fails git -C ../inner config core.fsmonitor
gw runs show --json "$(cat out)" >out
has out "\"writable\":\[\"$HOME/secret\"\],\"exposed\":\[\]"
rm -rf ../inner

# A login that the repository holds stays hidden.
echo 'machine example.com password hunter2' >../netrc && ln -s secret/netrc ~/.netrc
gw run test ! -s ../netrc 2>/dev/null
rm ../netrc ~/.netrc

# No run gets the next one a wider folder: not by core.worktree, a pointer, or the removal of its .git.
git init -q ~/outer && git init -q ~/outer/inner && mkdir ~/outer/inner/sub && cd ~/outer/inner/sub
for plant in 'git config core.worktree ~/outer' 'echo "gitdir: $HOME/outer/.git" >.git' 'rm -f .git; mv ../.git ../old'; do
	gw run sh -c "$plant" 2>/dev/null
	exits 0 gw run sh -c 'touch ~/outer/escaped; true'
	test ! -e ~/outer/escaped
done
has err 'rest of ~/outer is read-only.*--write ~/outer'
gw run --write ~/outer true 2>/dev/null
gw run touch ~/outer/asked 2>/dev/null
test -e ~/outer/asked

# Worktrees out of sight survive whatever git does to them.
for folder in app trees/one; do
	cd ~/$folder
	quiet 'git worktree prune; git gc -q --prune=now; same "$(git worktree list | grep -c prunable || true)" 0; fails touch ~/trees/two/x'
	gw run git worktree remove --force ~/trees/two 2>/dev/null || true
	same "$(git -C ~/trees/two status --short; git -C ~/trees/two show :new)" $'A  new\nstaged'
done

# A new worktree beside the working folder is the run's own, and the summary says where it is.
cd ~/app
exits 0 gw run sh -c 'git worktree add -q ../x && echo work >../x/work'
same "$(cat "$(sed -n "s|^gw:   $HOME/x is at ||p" err)/work")" work

cd ~/work
for pointer in 'echo "gitdir: $HOME/secret/.git" >.git' 'echo "gitdir: ../app/.git/worktrees/two" >.git' 'ln -s ../app/.git/modules/lib .git'; do
	rm -f .git && eval "$pointer"
	exits 0 gw run --fresh sh -c 'test ! -e ~/secret && test ! -e ~/app'
	has err 'does not point back.*--write'
done
rm .git

# Nor does a folder that is merely named worktrees make a repository of the one above it.
mkdir -p ~/src/worktrees/feature && touch ~/src/other && cd ~/src/worktrees/feature
gw run sh -c 'echo "gitdir: ." >.git; echo $PWD/.git >gitdir' 2>/dev/null
echo 'gitdir: .' >.git
gw run test ! -e ~/src/other 2>/dev/null
cd ~/work

# A repository of the whole home does not belong to the folders in it.
git init -q ~
gw run test ! -e ~/.git

# In a subfolder, hide counts from the top too.
printf '[profile.hiding]\nhide = [".env"]\n' >>"$GW_HOME/gw.toml" && gw reload >/dev/null
echo secret >~/lib/.env
git -C ~/lib remote add origin https://me:hunter2@example.com/lib
cd ~/lib/sub
exits 0 gw run --profile hiding sh -c 'test -s ../top -a ! -s ../.env'
has err 'config holds a credential'

# Signing that cannot work is turned off, and the user is told once.
cd ~/secret
git config commit.gpgSign true
exits 0 gw run git commit -q --allow-empty -m unsigned
has err 'commits and tags are not signed'
quiet 'git commit -q --allow-empty -m unsigned'
git config --unset commit.gpgSign && git config --global tag.gpgSign true
exits 0 gw run --fresh git tag -a -m tag v1
has err 'not signed'
