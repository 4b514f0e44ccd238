# The guard keeps out of gw's own folders, even if they lie in the working folder.
serve
repository project
cd project
inside 'git init -q ~/.cache/clone; git -C ~/.cache/clone config core.editor mine'
kept=$(find ~/.local/state/gw-runs/homes -type d -path '*/.cache/clone')

repository ~/.local/near
cd ~/.local
mkdir .git
begin 'git -C near config core.editor planted'
repository "$GW_HOME/notes"
for folder in "$kept" "$GW_HOME/notes"; do git -C "$folder" config core.editor later; done
end
eventually settled
same "$(git -C "$kept" config core.editor) $(git -C "$GW_HOME/notes" config core.editor)" 'later later'
fails git -C near config core.editor
same "$(grep -c 'set aside' ~/err)" 1

# Nor may a run lead git there.
inside "mkdir sub; echo 'gitdir: $kept/.git' >sub/.git"
eventually settled
test ! -e sub/.git
same "$(git -C "$kept" config core.editor)" later
