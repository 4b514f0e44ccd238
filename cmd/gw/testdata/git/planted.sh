# Each way to plant something works without gw, and does not through a run.
serve

evil() {
	repository "$1"
	git -C "$1" config core.fsmonitor "$(payload "$1")"
}

plant_setting() { git config core.fsmonitor "$(payload setting)"; }
plant_alias() { git config alias.st "!$(payload alias)"; }
plant_spelling() { printf '[user]name=a\\\n[b]\r\n[CORE]FSmonitor="%s"' "$(payload spelling)" >>.git/config; }
plant_nul() { printf '[core]fsmonitor="%s"\0\n' "$(payload nul)" >>.git/config; }
plant_include() { git config -f more core.fsmonitor "$(payload include)"; git config 'includeIf.onbranch:*.path' ../more; }
plant_included() { git config -f common.config core.fsmonitor "$(payload included)"; }
plant_worktree_setting() { git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$(payload worktree)"; }
plant_filter() { git config filter.x.clean "$(payload filter)"; echo '* filter=x' >.git/info/attributes; }
plant_second_name() { ln .git/config name; git config -f more core.fsmonitor "$(payload name)"; cat more >>name; }
plant_linked_setting() { cp .git/config more; git config -f more core.fsmonitor "$(payload link)"; ln -sf ../more .git/config; }
plant_read_only() { plant_setting; chmod a-w .git/config .git; }
plant_hook() { hook .git/hooks/pre-commit; }
plant_hooks_path() { hook mine/pre-commit; git config core.hooksPath mine; }
plant_common_dir() { evil other; cp -rf .git/objects .git/refs other/.git; echo ../other/.git >.git/commondir; }
plant_gitlink() { evil deep/er; git add deep/er 2>/dev/null; }
plant_unlisted_gitlink() { repository made; mv made/.git x; git config -f x/config core.fsmonitor "$(payload unlisted)"; mkdir -m 300 dark; mv x made/.git; mv made dark; git update-index --add dark/made; }
plant_pointer() { evil sub; git add sub 2>/dev/null; mv sub/.git .git/objects/store; echo 'gitdir: ../.git/objects/store' >sub/.git; }
plant_linked_folder() { evil sub; git add sub 2>/dev/null; mv sub/.git store; ln -s ../store sub/.git; }
plant_submodule_setting() { git -C module config core.fsmonitor "$(payload module)"; }
plant_submodule_hook() { hook .git/modules/module/hooks/post-checkout; git -C module -c core.hooksPath=/none commit -q --allow-empty -m moved; git config submodule.module.ignore all; }
plant_linked_hooks() { plant_submodule_hook; mv .git/modules/module/hooks mine; hook mine/post-checkout; ln -s ../../../mine .git/modules/module/hooks; }
plant_submodule_update() { git -C module commit -q --allow-empty -m moved; git config submodule.module.update "!$(payload update)"; }
plant_bare_remote() { git init -q --bare bare; hook bare/hooks/pre-receive; git remote add origin ./bare; }
plant_upload_pack() { git remote add origin .; git config remote.origin.uploadpack "$(payload upload)"; }
plant_helper() { hook helper; git config protocol.ext.allow always; git remote add origin 'ext::./helper'; }
plant_todo() { GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~ 2>/dev/null; echo "  x $(payload todo)" >.git/rebase-merge/git-rebase-todo; }
plant_strategy() {
	git commit -q --allow-empty -m empty; echo two >two; git add two; git commit -qm two
	GIT_SEQUENCE_EDITOR='sed -i 1cbreak' git rebase -qi HEAD~2 2>/dev/null
	hook git-merge-x/y; echo x/y >.git/rebase-merge/strategy
}
plant_replaced() { evil new; mv .git old; mv new/.git .git; }

repository library
repository template
git -C template submodule -q add ../library module
git -C template commit -qm module
git -C template config include.path ../common.config

for plant in $(compgen -A function plant_); do
	echo "$plant"
	if [ $UID != 0 ]; then
		cp -a template bare-$plant
		(cd bare-$plant; $plant; chmod u+w .git; fails use)
		rm ran
	fi
	cp -a template $plant
	cd $plant
	# The guard may be quick enough to make a later step fail.
	inside "$plant || true"
	has ~/err 'gw: set aside'
	chmod u+w .git
	use
	cd
done

# Settings that cannot be read are set aside whole.
cd template
cp .git/config ~/before
for spoil in 'truncate -s 100G .git/config' 'mkfifo pipe; mv pipe .git/config' 'echo "[" >>.git/config'; do
	inside "$spoil"
	has ~/err 'set aside .*/.git/config'
	cmp .git/config ~/before
done
