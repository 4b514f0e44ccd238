package gateway

import (
	"maps"
	"path/filepath"
	"strings"

	"gw/gateway/client"
	"gw/runstate"
)

// placeholder is what a run gets in a service's env variable, for tools that will not start without a token.
const placeholder = "gw-placeholder"

// Clients take these in place of the system's roots, so they name the bundle. Node adds to its own.
var trustVariables = []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT", "npm_config_cafile"}

// ActionSocket is the path of the socket on which runs act.
func (g *Gateway) ActionSocket() string { return filepath.Join(g.socketDir, "gw.sock") }

// RunEnv is every variable that a process of the run needs.
func (g *Gateway) RunEnv(run *runstate.Run, token string) map[string]string {
	env := map[string]string{"GW_RUN_ID": run.ID(), "GW_RUN_TOKEN": token, "GW_SOCKET": g.ActionSocket()}
	maps.Copy(env, client.SSHEnv())
	for _, service := range g.Config().HTTP {
		for _, name := range service.Env {
			env[name] = placeholder
		}
	}
	if g.proxy == nil {
		return env
	}
	for _, name := range trustVariables {
		env[name] = filepath.Join(g.socketDir, caBundleFile)
	}
	env["NODE_EXTRA_CA_CERTS"], env["NODE_USE_ENV_PROXY"] = filepath.Join(g.socketDir, caFile), "1"

	url := "http://gw:" + token + "@" + g.proxyAddress
	direct, plainToo := g.routes().Loopback()
	proxies := map[string]string{"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": strings.Join(direct, ",")}
	if !plainToo {
		proxies["HTTP_PROXY"] = ""
	}
	for name, value := range proxies {
		env[name], env[strings.ToLower(name)] = value, value
	}
	return env
}

// OwnPaths are the gateway's files, which no sealed run may see.
func (g *Gateway) OwnPaths() []string {
	settings := g.Config()
	paths := []string{string(g.options.Home)}
	if settings.AdminSocket != "" {
		paths = append(paths, settings.AdminSocket)
	}
	if settings.Fleet != nil && settings.Fleet.KeyFile != "" {
		paths = append(paths, settings.Fleet.KeyFile)
	}
	for _, source := range settings.Secrets {
		if source.File != "" {
			paths = append(paths, source.File)
		}
	}
	return paths
}
