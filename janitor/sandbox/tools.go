package sandbox

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gw/janitor/sandbox/fspath"
	"gw/janitor/sandbox/settings"
)

// installMarks are files by which the folder above a bin folder is known to be one installation: a Python or
// conda environment, Go, a JDK, Node, Rust, Homebrew, or a version manager.
var installMarks = []string{"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/jvm.cfg", "include/node", "lib/rustlib", "Cellar", "shims", "bin/cache/dart-sdk"}

// installParts are what programs need from beside any other bin folder. The rest may be a project with secrets.
var installParts = []string{"lib", "lib64", "libexec", "include", "share"}

// addTools shows the user's toolchains and programs, and plans the copies of their settings.
func (v *View) addTools() {
	rows := settings.Rows()
	var folders []string
	for i := range rows {
		row := &rows[i]
		row.Path = v.Abs(row.Path)
		v.uses[row.Path] = cmp.Or(v.uses[row.Path], row.Use)
		if row.Use == settings.Toolchain && v.show(row.Path) {
			folders = append(folders, row.Path)
		}
	}
	for _, name := range append(folders, v.addSearchPath()...) {
		v.followLinks(name)
	}
	if program, err := os.Executable(); err == nil {
		v.show(program)
	}
	for _, row := range rows {
		switch {
		case row.Use == settings.Login:
			v.coverLogin(row.Path)
			if row.Supply != nil && !fspath.WithinAny(row.Path, v.granted) {
				v.copies[row.Path] = settingsCopy{row: row}
			}
		case row.Use == settings.Setting && strings.Contains(filepath.Base(row.Path), "*"):
			if _, exists := v.trusted(filepath.Dir(row.Path)); exists {
				for _, name := range fspath.Glob(row.Path) {
					v.copySetting(name, row)
				}
			}
		case row.Use == settings.Setting:
			v.copySetting(row.Path, row)
		}
	}
	for dir := v.Plan.Dir; fspath.Within(dir, v.Home); dir = filepath.Dir(dir) {
		for _, name := range settings.SearchedUpward {
			if path := dir + "/" + name; v.Plan.Entries.kindAt(dir) == own {
				v.uses[path] = cmp.Or(v.uses[path], settings.Rebuilt)
			}
		}
	}
}

// addSearchPath shows the folders in PATH, and returns those that exist.
func (v *View) addSearchPath() (folders []string) {
	for _, name := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(name) || v.tooWide(v.Abs(name)) {
			continue
		}
		name = v.Abs(name)
		v.uses[name] = settings.Toolchain
		if v.showPrograms(name) {
			folders = append(folders, name)
		}
	}
	return folders
}

// coverLogin hides a tool's store of credentials that the view would show, unless the user shares it on purpose.
func (v *View) coverLogin(name string) {
	path, ok := v.trusted(name)
	asked := slices.ContainsFunc(v.granted, func(granted string) bool {
		return fspath.Within(granted, path) || granted != v.Root && fspath.Within(path, granted)
	})
	if ok && !asked && v.Plan.Entries.shows(path) {
		v.Plan.Hidden = append(v.Plan.Hidden, path)
	}
}

// show adds a file or folder that the run may use but never changes for the user. It reports whether there is one.
func (v *View) show(name string) bool {
	path, ok := v.trusted(name)
	isDir := v.lstat(path).is(unix.S_IFDIR)
	if !ok || v.tooWide(path) || !isDir && !v.lstat(path).is(unix.S_IFREG) {
		return false
	}
	if top, _ := v.Plan.Entries.nearest(path); top != path && !v.Plan.Entries.shows(path) {
		how := shielded
		if isDir && (fspath.Within(path, v.Home) || fspath.Within(name, v.Home)) {
			how = layered
		}
		v.Plan.Entries[path] = entry{Kind: how}
	}
	v.alias(name, path)
	return true
}

// showPrograms shows a folder of programs, with what they need from the installation around it.
func (v *View) showPrograms(name string) bool {
	path, ok := v.trusted(name)
	if !ok {
		return false
	}
	if prefix := filepath.Dir(path); !v.Plan.Entries.shows(path) && !v.tooWide(prefix) && (strings.HasSuffix(path, "bin") || strings.HasSuffix(path, "/shims")) {
		if slices.ContainsFunc(installMarks, func(mark string) bool { return fspath.Exists(filepath.Join(prefix, mark)) }) {
			v.show(prefix)
		} else if prefix != filepath.Join(v.Home, ".local") {
			for _, part := range installParts {
				v.show(filepath.Join(prefix, part))
			}
		}
	}
	return v.show(name)
}

// showProgram shows a program or script, with what it needs from around it.
func (v *View) showProgram(name string) {
	path, ok := v.trusted(name)
	if ok && !v.Plan.Entries.shows(path) && v.lstat(path).is(unix.S_IFREG) {
		dir := filepath.Dir(path)
		if packages, _, found := strings.Cut(path, "/node_modules/"); found {
			v.show(packages + "/node_modules")
		} else if filepath.Base(dir) == "bin" && v.showPrograms(dir) {
			v.followLinks(dir)
		}
		for _, top := range []string{dir, filepath.Dir(dir)} {
			if !v.tooWide(top) && v.show(filepath.Join(top, "package.json")) {
				v.show(filepath.Join(top, "node_modules"))
				v.show(filepath.Join(top, strings.Split(path[len(top)+1:], "/")[0]))
				break
			}
		}
	}
	v.show(name)
}

// followLinks shows what the links in a folder lead to, as when ~/.local/bin holds links to installed programs,
// or a dotfile manager links each skill. The system's own folders link only within the system.
func (v *View) followLinks(name string) {
	dir, _ := v.follow(name)
	if v.scanned[dir] || fspath.WithinAny(dir, v.shared) || v.Plan.Entries.kindAt(dir) == system && dir != "/usr/local/bin" {
		return
	}
	v.scanned[dir] = true
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if file.Type() == fs.ModeSymlink {
			link := filepath.Join(dir, file.Name())
			if _, ok := v.trusted(link); ok {
				v.showProgram(fspath.From(dir, v.lstat(link).target))
			}
		}
		// An agent's skill keeps its keys beside its scripts.
		if filepath.Base(name) == "skills" {
			v.coverLogin(filepath.Join(dir, file.Name(), ".env"))
		}
	}
}

// addCommand shows the command's program, if it is named by its path. It tells the user of the arguments that name
// a file which the run lacks, since the program's own complaint would not say why.
func (v *View) addCommand(args []string) {
	if len(args) > 0 && strings.Contains(args[0], "/") {
		v.showProgram(v.Abs(args[0]))
	}
	const mostChecked = 100
	var lacking []string
	for _, arg := range args[:min(len(args), mostChecked)] {
		if strings.HasPrefix(arg, "-") {
			_, arg, _ = strings.Cut(arg, "=")
		}
		if !strings.HasPrefix(arg, "/") && !strings.HasPrefix(arg, "../") {
			continue
		}
		name := v.Abs(arg)
		path, ok := v.trusted(name)
		if ok && !v.Plan.Entries.shows(path) && !v.tooWide(path) && v.copies[name].text == nil && !v.holdsEntries(path) {
			lacking = append(lacking, v.Short(name))
		}
	}
	if len(lacking) > 0 {
		v.notice("the run does not have your %s; to share one, pass --expose PATH, or --write PATH if the run should change it", strings.Join(lacking, ", "))
	}
}
