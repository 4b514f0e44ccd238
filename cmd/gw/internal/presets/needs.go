package presets

import (
	"os"
	"slices"

	"gw/gateway/config"
)

// Need is the credential of one or more services.
type Need struct {
	Secret string
	// SSHKey is true for one that gw can make itself.
	SSHKey bool
	// OnStdin is true if a piped value can only be meant for this secret.
	OnStdin bool
	env     []string
}

// Needs lists the credentials of the services that a merge named, but for those that have a source.
func Needs(merged *config.Merged) []Need {
	var tokens, keys []Need
	for _, service := range merged.Services {
		need, list := Need{Secret: service.Credential, SSHKey: service.KeyPair, env: service.Env}, &tokens
		if service.KeyPair {
			list = &keys
		}
		if i := slices.IndexFunc(*list, func(n Need) bool { return n.Secret == need.Secret }); i >= 0 {
			(*list)[i].env = slices.Concat((*list)[i].env, need.env)
		} else if need.Secret != "" {
			*list = append(*list, need)
		}
	}
	// Tokens that are already set count too: on a second try, the same pipe must not fill another service's secret.
	all := slices.Concat(tokens, keys)
	if len(tokens) == 1 || len(all) == 1 {
		all[0].OnStdin = true
	}
	return slices.DeleteFunc(all, func(need Need) bool {
		_, sourced := merged.Config.Secrets[need.Secret]
		return sourced
	})
}

// FromEnv is the value of the first of its services' variables that is set.
func (n Need) FromEnv() []byte {
	for _, name := range n.env {
		if value := os.Getenv(name); value != "" {
			return []byte(value)
		}
	}
	return nil
}
