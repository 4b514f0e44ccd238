package config

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"gw/channels"
	"gw/channels/sshchannel"
	"gw/gateway/internal/secrets"
	"gw/gateway/policy"
	"gw/gateway/typo"
	gwv1 "gw/proto/gw/v1"
)

const nameRule = "a name is up to 64 letters, digits and ._- and begins with a letter or digit"

// IsName reports whether a service, a profile or a secret can have this name.
func IsName(name string) bool { return secrets.IsName(name) }

var (
	variablePattern = lazyRegexp(`^[A-Za-z_]\w*$`)
	// A placeholder in one of these would take a run off the proxy, or break its programs.
	reservedPattern = lazyRegexp(`(?i)^(GW_.*|(HTTPS?|ALL|NO)_PROXY|NODE_USE_ENV_PROXY|SSL_CERT_(FILE|DIR)|.*_CA_(BUNDLE|CERTS)|.*_CAINFO|.*_CAFILE|` +
		`PIP_CERT|DENO_CERT|GRPC_DEFAULT_SSL_ROOTS_FILE_PATH|GIT_(SSH|CONFIG|PROXY_SSL).*|RSYNC_RSH|PATH|HOME|LD_.*)$`)
)

// services checks each one, and describes it for the rules. A faulty one is described too, so that
// its rules are not blamed.
func (c *checker) services(config *Config, jumps map[string]*sshchannel.Config) map[string]policy.Service {
	described := map[string]policy.Service{}
	for name, http := range config.HTTP {
		at := keyOf("http", name)
		description := policy.Service{Channel: gwv1.Channel_CHANNEL_HTTP}
		http.CAFile, http.ClientCert = c.path(http.CAFile), c.path(http.ClientCert)
		if c.service(at, name, http.SecretNames(), http.Check) {
			description.Host = http.Base().Hostname()
		}
		described[name] = description
		c.variables(at.child("env"), http.Env)
	}
	for name, ssh := range config.SSH {
		at := keyOf("ssh", name)
		if _, taken := described[name]; taken {
			c.fault(at, "%s: [http.%s] has this name too, and rules could not tell them apart; rename one", at, name)
			continue
		}
		ssh.KnownHosts, ssh.Certificate = c.path(ssh.KnownHosts), c.path(ssh.Certificate)
		c.service(at, name, ssh.SecretNames(), func() error { return ssh.Check(c.dir) })
		host, _, _ := net.SplitHostPort(ssh.Address)
		described[name] = policy.Service{Channel: gwv1.Channel_CHANNEL_SSH, Verbatim: ssh.Shell != nil && !*ssh.Shell, Host: host}
		if ssh.Via = cmp.Or(config.SSH[ssh.Jump], jumps[ssh.Jump]); ssh.Jump != "" && ssh.Via == nil {
			c.fault(at.child("jump"), "%s.jump: there is no [ssh.%s]; %s", at, ssh.Jump, orAdd(ssh.Jump, slices.Sorted(maps.Keys(config.SSH))))
		}
	}
	for name, ssh := range config.SSH {
		for via, hops := ssh.Via, 0; via != nil && hops < len(config.SSH); via, hops = via.Via, hops+1 {
			if via == ssh {
				c.fault(keyOf("ssh", name, "jump"), "ssh.%s.jump: the jumps lead back to %[1]s; the first host on the way must have none", name)
				break
			}
		}
	}
	return described
}

func orAdd(name string, known []string) string {
	if near := typo.Nearest(name, known); near != "" {
		return "did you mean " + near + "?"
	}
	return "add it with `gw services add`"
}

// service reports whether the service is sound.
func (c *checker) service(at key, name string, secretNames []string, check func() error) bool {
	// A pasted credential must be caught first: the channel's messages, the log and callers all show a secret's name.
	for _, secret := range secretNames {
		if !secrets.IsName(secret) || secrets.LooksLikeValue(secret) {
			holder := c.keyHolding(at, name, secret)
			c.fault(holder, "%s: this takes a secret's name, such as \"%s-token\", not its value; store the value with `gw secrets set %[2]s-token`", holder, name)
		}
	}
	if !c.broken[at] {
		err := check()
		if keyed, ok := errors.AsType[*channels.KeyError](err); ok {
			c.fault(at.child(keyed.Key), "%s: %v", at.child(keyed.Key), keyed.Err)
		} else if err != nil {
			c.fault(at, "%s: %v", at, err)
		}
	}
	c.checkName(at, name)
	return !c.broken[at]
}

// keyHolding finds the key of a service's table that has this value.
func (c *checker) keyHolding(at key, name, value string) key {
	services, _ := c.values[at.parent().String()].(map[string]any)
	table, _ := services[name].(map[string]any)
	for member, held := range table {
		if held == value {
			return at.child(member)
		}
	}
	return at
}

func (c *checker) checkName(at key, name string) {
	if !secrets.IsName(name) {
		c.fault(at, "%s: %s", at, nameRule)
	}
}

func (c *checker) variables(at key, names []string) {
	for i, name := range names {
		switch item := at.item(i); {
		case c.broken[item]:
		case !variablePattern().MatchString(name) || secrets.LooksLikeValue(name):
			c.fault(item, `%s: takes the names of variables, such as "API_TOKEN", with no $ and no value`, at)
		case reservedPattern().MatchString(name):
			c.fault(item, "%s: runs need %s as it is; name the variable in which the service's clients look for a token", at, name)
		}
	}
}

// sources checks the [secret.NAME] tables.
func (c *checker) sources(config *Config) {
	used := map[string]bool{}
	for _, s := range config.Services() {
		for _, name := range s.Secrets {
			used[name] = true
		}
	}
	for name, s := range config.Secrets {
		at := keyOf("secret", name)
		if c.checkName(at, name); c.broken[at] {
			continue
		}
		if (s.File == "") == (len(s.Command) == 0) {
			c.fault(at, `%s: give either file = "PATH" or command = ["program", "argument"]; a secret in gw's own store needs no table`, at)
		}
		if _, err := os.Stat(c.path(s.File)); s.File != "" && err != nil {
			c.warn(at.child("file"), "%s.file: %v; actions that need it are refused until it is there", at, err)
		}
		if !used[name] {
			c.warn(at, `%s: no service uses it; write secret = %q in the one that should`, at, name)
		}
		s.File, s.Command = c.path(s.File), c.command(at.child("command"), s.Command)
		config.Secrets[name] = s
	}
}

// Service is an HTTP or SSH service at a glance.
type Service struct {
	Name    string
	Channel gwv1.Channel
	// Target is the URL, or ssh://user@address.
	Target      string
	Secrets     []string
	Info        *gwv1.ServiceInfo
	CheckSecret func(name string, value []byte) error
}

// Services lists the services by name.
func (c *Config) Services() []Service {
	var all []Service
	for name, http := range c.HTTP {
		all = append(all, Service{name, gwv1.Channel_CHANNEL_HTTP, http.URL, http.SecretNames(), &gwv1.ServiceInfo{Name: name, Channel: "http", Address: http.URL}, http.CheckSecret})
	}
	for name, ssh := range c.SSH {
		all = append(all, Service{name, gwv1.Channel_CHANNEL_SSH, "ssh://" + ssh.User + "@" + ssh.Address, ssh.SecretNames(), &gwv1.ServiceInfo{Name: name, Channel: "ssh", Address: ssh.Address, User: ssh.User}, ssh.CheckSecret})
	}
	slices.SortFunc(all, func(a, b Service) int { return strings.Compare(a.Name, b.Name) })
	return all
}
