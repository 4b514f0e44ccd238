package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
)

// Paths adjusts what a confined command sees. A path may start with ~, and may be a glob.
type Paths struct {
	// Hide is hidden along with the user's usual credentials, whatever Expose says.
	Hide []string
	// Expose stays visible, though it is among the usual credentials or inside one of their folders.
	Expose []string
	// Reach is a folder that stays visible and in place, read-only, wherever it is.
	Reach string
}

// usual is what is hidden by default, and the parts of that which hold no secret.
type usual struct {
	Hide, Keep []string
	Memory     linkMemory
}

// usualFiles are credential stores, and sockets of programs that would act for a run from outside it.
// A variable that is not set drops its entry.
var usualFiles = []string{
	"~/.ssh", "~/.ssh/*", "~/.gnupg/private-keys-v1.d", "~/.gnupg/S.*", "$GNUPGHOME/private-keys-v1.d", "$GNUPGHOME/S.*",
	"~/.netrc", "$NETRC", "~/.git-credentials", "~/.git-credential-cache",
	"~/.config/git/credentials", "$XDG_CONFIG_HOME/git/credentials", "~/.cache/git/credential", "$XDG_CACHE_HOME/git/credential",
	"~/.config/gh", "$XDG_CONFIG_HOME/gh", "$GH_CONFIG_DIR", "~/.config/hub", "$XDG_CONFIG_HOME/hub",
	"~/.config/glab-cli", "$XDG_CONFIG_HOME/glab-cli", "$GLAB_CONFIG_DIR",
	"~/.aws", "~/.aws/*", "$AWS_SHARED_CREDENTIALS_FILE", "~/.azure", "$AZURE_CONFIG_DIR",
	"~/.config/gcloud", "$CLOUDSDK_CONFIG", "$GOOGLE_APPLICATION_CREDENTIALS", "~/.vault-token", "~/.terraform.d/credentials.tfrc.json",
	"~/.docker/config.json", "$DOCKER_CONFIG/config.json", "~/.dockercfg",
	"~/.config/containers/auth.json", "$XDG_CONFIG_HOME/containers/auth.json", "/run/containers/$UID/auth.json", "$REGISTRY_AUTH_FILE",
	"~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", "~/.pypirc",
	"~/.gem/credentials", "~/.local/share/gem/credentials", "$XDG_DATA_HOME/gem/credentials",
	"~/.cargo/credentials", "~/.cargo/credentials.toml", "$CARGO_HOME/credentials", "$CARGO_HOME/credentials.toml",
	"~/.local/share/keyrings", "$XDG_DATA_HOME/keyrings", "~/.Xauthority", "$XAUTHORITY",

	"$XDG_RUNTIME_DIR", "/run/user/$UID", "/run/dbus", "/tmp/ssh-*/agent.*", "/tmp/.X11-unix",
	"/tmp/tmux-$UID", "$TMUX_TMPDIR/tmux-$UID", "/run/screen", "~/.screen", "$SCREENDIR",
	"/run/docker.sock", "/var/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman", "~/.docker/run", "~/.docker/desktop",
}

var harmlessFiles = []string{
	"~/.ssh/config", "~/.ssh/config.d", "~/.ssh/known_hosts*", "~/.ssh/allowed_signers", "~/.ssh/*.pub",
	"$XDG_RUNTIME_DIR/fnm_multishells", // Where PATH finds Node.
}

func usualPaths() usual {
	u := usual{Hide: expandHome(expandVariables(usualFiles)), Keep: expandHome(expandVariables(harmlessFiles))}
	if u.Memory = openLinkMemory(); u.Memory != "" {
		u.Hide = append(append(u.Hide, string(u.Memory)), u.Memory.strays()...)
	}
	for _, value := range socketVariables() {
		u.Hide = append(u.Hide, socketPath(value))
	}
	// Only what exists can be covered, and a tmux server that starts later would type for the run.
	_ = os.Mkdir(fmt.Sprintf("%s/tmux-%d", cmp.Or(os.Getenv("TMUX_TMPDIR"), "/tmp"), os.Getuid()), 0o700)
	return u
}

// socketVariables returns the variables that name a socket's path.
func socketVariables() map[string]string {
	found := map[string]string{}
	for _, name := range []string{"SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "TMUX", "DOCKER_HOST", "CONTAINER_HOST", "KITTY_LISTEN_ON", "NVIM", "VSCODE_GIT_IPC_HANDLE", "VSCODE_IPC_HOOK_CLI"} {
		if value := os.Getenv(name); filepath.IsAbs(socketPath(value)) {
			found[name] = value
		}
	}
	return found
}

// socketPath reads /PATH, unix:/PATH, unix:///PATH and unix:path=/PATH, each with an optional ",MORE".
func socketPath(value string) string {
	path, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(value, "unix:"), "path="), ",")
	return filepath.Clean(path)
}

func (p Paths) expanded() Paths {
	return Paths{Hide: expandHome(p.Hide), Expose: expandHome(p.Expose), Reach: p.Reach}
}

func expandVariables(patterns []string) (paths []string) {
	for _, pattern := range patterns {
		set := true
		path := os.Expand(pattern, func(name string) string {
			if name == "UID" {
				return fmt.Sprint(os.Getuid())
			}
			set = set && os.Getenv(name) != ""
			return os.Getenv(name)
		})
		if set {
			paths = append(paths, path)
		}
	}
	return paths
}

// expandHome reads ~ both as $HOME and as the account's home, which is where ssh looks.
func expandHome(patterns []string) (paths []string) {
	homes := []string{os.Getenv("HOME")}
	if account, err := user.Current(); err == nil {
		homes = append(homes, account.HomeDir)
	}
	homes = slices.Compact(slices.DeleteFunc(homes, func(home string) bool { return !filepath.IsAbs(home) }))
	for _, pattern := range patterns {
		if pattern != "~" && !strings.HasPrefix(pattern, "~/") {
			paths = append(paths, pattern)
			continue
		}
		for _, home := range homes {
			paths = append(paths, filepath.Join(home, pattern[1:]))
		}
	}
	return paths
}
