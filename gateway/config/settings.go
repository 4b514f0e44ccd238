package config

import (
	"cmp"
	"crypto/sha256"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"gw/gateway/home"
	"gw/gateway/internal/naming"
)

// settings checks the keys above the first table.
func (c *checker) settings(config *Config) {
	config.OnEvent = c.command(keyOf("on_event"), config.OnEvent)
	config.SocketDir, config.AdminSocket = c.path(config.SocketDir), c.path(config.AdminSocket)
	if home.Dir(c.dir) == home.System {
		config.SocketDir, config.AdminSocket = cmp.Or(config.SocketDir, home.SystemSocketDir), cmp.Or(config.AdminSocket, home.SystemAdminSocket)
	}
	if config.SocketDir != "" && (within(c.dir, config.SocketDir) || within(config.SocketDir, c.dir)) {
		c.fault(keyOf("socket_dir"), "socket_dir: runs see this folder and must not see gw's home, so neither may hold the other; choose one such as /run/gw/runs")
	}
	if config.SocketDir != "" && config.AdminSocket != "" && within(config.SocketDir, config.AdminSocket) {
		c.fault(keyOf("admin_socket"), "admin_socket: runs see socket_dir, so put this socket in another folder")
	}

	if config.Proxy != "" && config.Proxy != ProxyOff {
		if host, ok := listenHost(config.Proxy); !ok || !loopback(host) {
			c.fault(keyOf("proxy"), `proxy: must be "off", or a loopback address to listen on, such as "127.0.0.1:8790"; a proxy to go out through is tunnel_proxy`)
		}
	}
	if _, ok := listenHost(config.Metrics); !ok && config.Metrics != "" {
		c.fault(keyOf("metrics"), `metrics: must be an address to listen on, such as "127.0.0.1:9464"; leave it out for none`)
	}
}

func (c *checker) fleet(fleet *Fleet) {
	at := keyOf("fleet")
	if fleet == nil || c.broken[at] {
		return
	}
	if len(fleet.Endpoints) == 0 {
		c.fault(at.child("endpoints"), `fleet.endpoints: name etcd's members, such as ["https://etcd-1:2379"]`)
	}
	for i, endpoint := range fleet.Endpoints {
		endpoint = strings.ToLower(endpoint) // The scheme is compared as text.
		fleet.Endpoints[i] = strings.TrimSuffix(endpoint, "/")
		switch member, err := url.Parse(endpoint); {
		case err != nil || !isOrigin(member) || member.User != nil || member.Port() == "":
			c.fault(at.child("endpoints").item(i), `fleet.endpoints: each must be a scheme, host and port, such as "https://etcd-1:2379"`)
		case member.Scheme == "http" && !loopback(member.Hostname()):
			c.fault(at.child("endpoints").item(i), "fleet.endpoints: http:// is only for loopback, as whoever can write to etcd can create runs; use https://")
		case strings.HasPrefix(endpoint, "https:") != strings.HasPrefix(fleet.Endpoints[0], "https:"):
			c.fault(at.child("endpoints").item(i), "fleet.endpoints: etcd's client takes one scheme for all members; use https:// for each")
		}
	}
	if fleet.Node == "" {
		fleet.Node, _ = os.Hostname()
	}
	if !naming.IsName(fleet.Node) {
		c.fault(at.child("node"), "fleet.node: %s; the default is the host name", nameRule)
	}
	if (fleet.CertFile == "") != (fleet.KeyFile == "") {
		c.fault(at, "fleet: cert_file and key_file go together; give both or neither")
	}
	for name, path := range map[string]*string{"ca_file": &fleet.CAFile, "cert_file": &fleet.CertFile, "key_file": &fleet.KeyFile} {
		*path = c.path(*path)
		if _, err := os.Stat(*path); *path != "" && err != nil {
			c.fault(at.child(name), "fleet.%s: %v; a relative path begins in gw's home", name, err)
		}
	}
	roots, _ := os.ReadFile(fleet.CAFile) // Joining the fleet reports a file that cannot be read.
	fleet.CADigest = sha256.Sum256(roots)
}

// command checks a program and its arguments.
func (c *checker) command(at key, argv []string) []string {
	if len(argv) == 0 || c.broken[at] {
		return nil
	}
	spaced := strings.ContainsAny(argv[0], " \t")
	if strings.Contains(argv[0], "/") {
		argv[0] = c.path(argv[0])
	}
	if _, err := exec.LookPath(argv[0]); err != nil && (spaced || argv[0] == "") {
		c.fault(at, `%s: no shell reads this, so list the program and each argument apart: ["program", "argument"]`, at)
	} else if err != nil {
		c.warn(at, "%s: there is no program %s here; install it, or give its full path", at, argv[0])
	}
	return argv
}

// path makes a written path absolute. An empty one stays empty.
func (c *checker) path(written string) string {
	if rest, ok := strings.CutPrefix(written, "~/"); ok {
		if user, err := os.UserHomeDir(); err == nil {
			return filepath.Join(user, rest)
		}
	}
	if written == "" {
		return ""
	} else if filepath.IsAbs(written) {
		return filepath.Clean(written)
	}
	return filepath.Join(c.dir, written)
}

// within reports whether path is dir or lies under it, once links are followed.
func within(dir, path string) bool {
	relative, err := filepath.Rel(resolved(dir), resolved(path))
	return err == nil && filepath.IsLocal(relative)
}

// resolved follows the links in as much of an absolute path as exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}

func listenHost(address string) (string, bool) {
	host, port, err := net.SplitHostPort(address)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return host, err == nil && portErr == nil
}

func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

func isOrigin(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && (u.Path == "" || u.Path == "/") && u.RawQuery == "" && u.Fragment == ""
}
