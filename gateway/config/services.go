package config

import (
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"

	"gw/channels"
	"gw/gateway/internal/action"
	"gw/gateway/internal/naming"
	"gw/gateway/internal/protocol"
	"gw/gateway/internal/protocol/all"
	"gw/gateway/internal/protocol/tunneladapter"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

const nameRule = "a name is up to 64 letters, digits and ._- and begins with a letter or digit"

// IsName reports whether a service, a profile or a secret can have this name.
func IsName(name string) bool { return naming.IsName(name) }

var (
	variablePattern = lazyRegexp(`^[A-Za-z_]\w*$`)
	// A placeholder in one of these would take a run off the proxy, or break its programs.
	reservedPattern = lazyRegexp(`(?i)^(GW_.*|(HTTPS?|ALL|NO)_PROXY|NODE_USE_ENV_PROXY|SSL_CERT_(FILE|DIR)|.*_CA_(BUNDLE|CERTS)|.*_CAINFO|.*_CAFILE|` +
		`PIP_CERT|DENO_CERT|GRPC_DEFAULT_SSL_ROOTS_FILE_PATH|GIT_(SSH|CONFIG|PROXY_SSL).*|RSYNC_RSH|PATH|HOME|LD_.*)$`)
)

// newTables makes an empty map for each protocol that has services, by the word that heads its tables.
func newTables() map[string]reflect.Value {
	tables := map[string]reflect.Value{}
	for _, known := range all.Protocols {
		if service := known.NewService(); service != nil {
			tables[gwv1.Word(known.Channel())] = reflect.New(reflect.MapOf(reflect.TypeFor[string](), reflect.TypeOf(service))).Elem()
		}
	}
	return tables
}

// services checks each table, and returns the grammars for the rules. A faulty service has one too, so
// that its rules are not blamed. The tables may refer to those in outside.
func (c *checker) services(config *Config, outside map[string]protocol.Service) map[string]policy.Grammar {
	config.Tables = map[string]protocol.Service{}
	for _, word := range slices.Sorted(maps.Keys(c.tables)) {
		for key, table := range c.tables[word].Seq2() {
			name := key.String()
			if other := config.Tables[name]; other != nil {
				at := keyOf(word, name)
				c.fault(at, "%s: [%s.%s] has this name too, and rules could not tell them apart; rename one", at, gwv1.Word(other.Channel()), name)
				continue
			}
			config.Tables[name] = table.Interface().(protocol.Service)
		}
	}
	reachable := map[string]protocol.Service{}
	maps.Copy(reachable, outside)
	maps.Copy(reachable, config.Tables)
	grammars := map[string]policy.Grammar{}
	for _, name := range slices.Sorted(maps.Keys(config.Tables)) {
		table := config.Tables[name]
		c.service(table, protocol.Surroundings{Name: name, Path: c.path, Services: reachable})
		grammars[name] = table
		config.services = append(config.services, Service{name, table.Channel(), table.SecretNames(), table.Summary()})
	}
	grammars[""] = config.exit()
	return grammars
}

func (c *checker) service(table protocol.Service, around protocol.Surroundings) {
	name := around.Name
	at := keyOf(gwv1.Word(table.Channel()), name)
	// A pasted credential must be caught first: the channel's messages, the log and callers all show a secret's name.
	for _, secret := range table.SecretNames() {
		if !naming.IsName(secret) || naming.LooksLikeValue(secret) {
			holder := c.keyHolding(at, name, secret)
			c.fault(holder, "%s: this takes a secret's name, such as \"%s-token\", not its value; store the value with `gw secrets set %[2]s-token`", holder, name)
		}
	}
	if !c.broken[at] {
		err := table.Check(around)
		if keyed, ok := errors.AsType[*channels.KeyError](err); ok {
			c.fault(at.child(keyed.Key), "%s: %v", at.child(keyed.Key), keyed.Err)
		} else if err != nil {
			c.fault(at, "%s: %v", at, err)
		}
	}
	c.checkName(at, name)
	c.variables(at.child("env"), table.Summary().Env)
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
	if !naming.IsName(name) {
		c.fault(at, "%s: %s", at, nameRule)
	}
}

func (c *checker) variables(at key, names []string) {
	for i, name := range names {
		switch item := at.item(i); {
		case c.broken[item]:
		case !variablePattern().MatchString(name) || naming.LooksLikeValue(name):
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

// Service is a service at a glance.
type Service struct {
	Name    string
	Channel gwv1.Channel
	Secrets []string
	protocol.Summary
}

// Info is the service as the API shows it.
func (s Service) Info() *gwv1.ServiceInfo {
	return &gwv1.ServiceInfo{Name: s.Name, Channel: gwv1.Word(s.Channel), Address: s.Address, User: s.User}
}

// Services lists the services by name.
func (c *Config) Services() []Service { return slices.Clone(c.services) }

// Upstreams are the services, and the way out for tunnels, as the path of an action finds them.
func (c *Config) Upstreams() map[action.Address]action.Upstream {
	upstreams := map[action.Address]action.Upstream{{Channel: c.exit().Channel()}: c.exit()}
	for name, table := range c.Tables {
		upstreams[action.Address{Channel: table.Channel(), Service: name}] = table
	}
	return upstreams
}

func (c *Config) exit() tunneladapter.Exit { return tunneladapter.Exit{Via: c.TunnelProxy} }
