package gitguard

import (
	"maps"
	"slices"
	"strings"
)

// Agents, editors and runners of hooks act on these files and folders, which projects often have git ignore.
// The guard only names those that changed.
var (
	toolFolders = []string{".agents", ".claude", ".codex", ".continue", ".cursor", ".devcontainer", ".gemini", ".helix", ".idea", ".kiro", ".opencode", ".roo", ".vscode", ".windsurf", ".zed"}
	toolFiles   = []string{
		".aider.conf.yml", ".clinerules", ".cursorrules", ".dir-locals.el", ".envrc", ".exrc", ".lefthook.yml", ".lfsconfig", ".mcp.json",
		".nvim.lua", ".pre-commit-config.yaml", ".windsurfrules", "AGENTS.md", "AGENTS.override.md", "CLAUDE.local.md", "CLAUDE.md", "GEMINI.md",
		"copilot-instructions.md", "lefthook-local.yml", "lefthook.yml", "opencode.json",
	}
)

func isToolSetting(folder, name string) bool {
	_, listed := slices.BinarySearch(toolFiles, name)
	_, listedFolder := slices.BinarySearch(toolFolders, name)
	return listed || listedFolder || strings.HasSuffix(name, ".code-workspace") || strings.Contains(folder, "/.") && inToolFolder(folder)
}

func inToolFolder(folder string) (inside bool) {
	for part := range strings.SplitSeq(folder, "/") {
		// Agents keep whole working trees in their folders.
		inside = slices.Contains(toolFolders, part) || inside && part != "worktrees"
	}
	return inside
}

func (g *guard) noteToolSetting(path string, fresh bool) {
	if _, seen := g.toolSettings[path]; !seen && !strings.Contains(path, "/node_modules/") {
		g.toolSettings[path] = fresh
	}
}

// nameToolSettings reports the settings that were made, changed or removed, and then forgets them.
func (g *guard) nameToolSettings() {
	for _, path := range slices.Sorted(maps.Keys(g.toolSettings)) {
		now, fresh := peek(path), g.toolSettings[path]
		during := now.changed >= g.own.Start && (g.own.End == 0 || now.changed <= g.own.End)
		if !g.own.Checked[path] && (now.exists() && (fresh || during) || !now.exists() && !fresh) {
			g.report(finding{Kind: toolSetting, Path: path})
		}
		g.checked[path] = true
	}
}
