# write, expose, hide and read_only.
mkdir -p ~/lib ~/'my notes'/private config a/b keys
for file in ~/'my notes'/{todo,private/diary} .env a/b/.env keys/key ~/.secret; do echo text >"$file"; done
ln -s 'my notes' ~/notes
serve '[profile.default]
write = ["../lib", "../missing"]
expose = ["~/notes", "~/notes/private/diary", "~/.local/state/gw/gw.toml"]
hide = [".env", "*/*/.env", "keys", "~/notes/private"]
[profile.reviewer]
read_only = true
write = ["../lib"]
[profile.plain]
[profile.linked]
expose = ["config/data"]'

gw run bash -c 'strict
	echo new >../lib/new
	same "$(cat ~/notes/todo ~/"my notes"/todo)" "text
text"
	fails touch ~/notes/new
	same "$(cat .env a/b/.env; ls -A keys; ls -A ~/notes/private/)" ""
	fails test -e "$GW_HOME/gw.toml"
	# A write to a hidden path would be lost, so it fails.
	fails sh -c "echo new >.env"
	fails touch keys/new
	# The covers stay on, and in place for the next run.
	fails umount -l .env
	fails unshare -Urm umount -l keys
	for path in .env keys a a/b; do
		fails mv $path moved
		fails unshare -Urm mv $path moved
	done
	fails ln .env linked'
same "$(cat ~/lib/new .env)" $'new\ntext'

# A file that is replaced from outside is covered again.
gw run bash -c 'touch ready; eventually test -e replaced; eventually fails grep -q . .env' &
eventually rm ready
echo fresh >new && mv new .env && touch replaced
wait $!

# Other mounts of a hidden folder are covered too.
mkdir 'all again'
same "$(unshare -Urm sh -c 'mount --bind ~/.local "all again"; grep -l . "all again/state/gw/gw.toml" | wc -l
	gw run grep -ls . "all again/state/gw/gw.toml" | wc -l')" $'1\n0'

gw run --profile reviewer bash -c 'strict; grep -q fresh .env; fails touch new; test -e ../lib/new; fails rm ../lib/new'
exits 1 gw run --profile reviewer --write ../lib true
has err 'is read_only'

# The flags add to the profile.
touch ~/report.md
gw run --profile plain --write ~/report.md --write=~/lib --expose '~/my*' sh -c 'cat ~/"my notes"/todo >~/report.md; rm ../lib/new'
same "$(cat ~/report.md; ls ~/lib)" text
exits 1 gw run --write ../missing touch ran
has err 'no such file or folder'
for wide in ~ /; do
	exits 1 gw run --expose $wide touch ran
	has err 'name the folders in it'
done
exits 2 gw run --no-confine --fresh touch ran

# The command itself is there, and gw says which of its arguments are not.
printf '#!/bin/sh\nls "$@"\n' >~/script && chmod +x ~/script
exits 2 gw run --profile plain ~/script ~/lib . /usr
has err 'does not have your ~/lib;.*--expose'

# A link that one run makes gives the next nothing.
gw run --profile linked ln -s ~/.secret config/data
exits 1 gw run --profile linked touch ran
has err 'is a link that a run could have made'
mkdir tools && ln -s ~/.secret tools/program && ln -s ~/lib more-tools && touch ~/lib/file
PATH=$PATH:$PWD/tools:$PWD/more-tools gw run --profile plain sh -c 'test ! -e ~/.secret && test ! -e ~/lib/file'
mkdir ~/next && chmod 755 ~/.secret
PATH=$PATH:$PWD/tools:$PWD/more-tools env -C ~/next gw run --profile plain sh -c 'test ! -e ~/.secret && test ! -e ~/lib/file'
exits 1 env -C ~/next gw run --expose "$PWD/config/data" touch ran
has err 'is a link that a run could have made'
# Nor can it uncover a file by removing a link.
mv .env local && ln -s local .env
exits 1 gw run touch ran
has err 'add "~/work/local" to the profile.s hide list'
fails test -e ran
same "$(gw runs list --active --json)" ''
same "$(ls ~/.local/state/gw-runs/live)" ''
