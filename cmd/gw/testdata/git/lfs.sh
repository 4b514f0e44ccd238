need git-lfs
serve
repository project
cd project
work='git lfs install --local; $wait; git lfs track "*.bin"; echo large >a.bin; git add .; git commit -qm large
	git init -q --bare .git/up.git; git push -q "file://$PWD/.git/up.git" main; test -n "$(find .git/up.git/lfs/objects -type f)"'
inside "wait=; $work; repository nested; cd nested; wait='eventually test ! -x .git/hooks/pre-push'; $work"
has <(git show HEAD:a.bin) '^oid sha256'
has <(git -C nested show HEAD:a.bin) '^oid sha256'
