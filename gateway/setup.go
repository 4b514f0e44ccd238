package gateway

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"gw/channels"
	"gw/channels/httpchannel"
	"gw/channels/sshchannel"
	"gw/gateway/config"
	"gw/gateway/internal/secrets"
	gwv1 "gw/proto/gw/v1"
)

// setup is one configuration in effect, with its services. It never changes; a reload replaces it.
type setup struct {
	*config.Config
	services map[string]*service
	// names are the services', in order.
	names  []string
	routes []route
}

// service is a configured upstream, and the channel to it that was made from its secrets' current versions.
type service struct {
	name        string
	http        *httpchannel.Config
	ssh         *sshchannel.Config
	secretNames []string

	mu       sync.Mutex
	versions []uint64
	httpLink *httpchannel.Service
	sshLink  *sshchannel.Service
}

// newSetup keeps the services that have not changed, and so their connections.
func newSetup(settings *config.Config, previous *setup) *setup {
	s := &setup{Config: settings, services: map[string]*service{}}
	for name, http := range settings.HTTP {
		s.services[name] = &service{name: name, http: &http.Config, secretNames: http.SecretNames()}
	}
	for name, ssh := range settings.SSH {
		s.services[name] = &service{name: name, ssh: ssh, secretNames: ssh.SecretNames()}
	}
	s.names = slices.Sorted(maps.Keys(s.services))
	s.routes = routesOf(s)
	if previous != nil {
		for name, fresh := range s.services {
			if old := previous.services[name]; old != nil && reflect.DeepEqual(old.http, fresh.http) && reflect.DeepEqual(old.ssh, fresh.ssh) {
				s.services[name] = old
			}
		}
	}
	return s
}

// retire closes the services that the next setup, if there is one, does not keep.
func (s *setup) retire(next *setup) {
	for name, service := range s.services {
		if next == nil || next.services[name] != service {
			service.disconnect()
		}
	}
}

// noProfile stands in for a missing profile, which grants nothing.
var noProfile = &config.Profile{TTL: config.DefaultTTL}

func (s *setup) profile(name string) *config.Profile { return cmp.Or(s.Profiles[name], noProfile) }

func (s *service) channel() gwv1.Channel {
	if s.http != nil {
		return gwv1.Channel_CHANNEL_HTTP
	}
	return gwv1.Channel_CHANNEL_SSH
}

func (s *service) info() *gwv1.ServiceInfo {
	info := &gwv1.ServiceInfo{Name: s.name, Channel: gwv1.Word(s.channel())}
	if s.http != nil {
		info.Address = s.http.Base().String()
	} else {
		info.Address, info.User = s.ssh.Address, s.ssh.User
	}
	return info
}

// connect gives the plan a channel that holds the current values of its service's secrets.
func (a *action) connect(p *plan) error {
	s := p.service
	if s == nil {
		return nil
	}
	current, versions := make([]secrets.Secret, 0, 4), make([]uint64, 0, 4)
	for _, name := range s.secretNames {
		secret, err := a.g.secrets.Get(a.ctx, name)
		if err != nil {
			return gwv1.Errorf(gwv1.Reason_REASON_SECRET_MISSING, "service %s: %v", s.name, err)
		}
		current, versions = append(current, secret), append(versions, secret.Version)
	}
	if len(current) > 0 {
		p.secret = current[0]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.httpLink == nil && s.sshLink == nil || !slices.Equal(s.versions, versions) {
		if err := s.relink(a.g, current); err != nil {
			return gwv1.Errorf(gwv1.Reason_REASON_SECRET_MISSING, "service %s: %v", s.name, err)
		}
		s.versions = slices.Clone(versions)
	}
	p.http, p.ssh = s.httpLink, s.sshLink
	return nil
}

func (s *service) relink(g *Gateway, current []secrets.Secret) (err error) {
	s.closeLinks()
	values, versions := channels.Secrets{}, map[string]uint64{}
	for _, secret := range current {
		values[secret.Name], versions[secret.Name] = secret.Value, secret.Version
	}
	if s.ssh != nil {
		s.sshLink, err = sshchannel.New(s.ssh, values, g.redactor)
		return err
	}
	s.httpLink, err = httpchannel.New(s.http, httpchannel.Options{
		Secrets: values, Redactor: g.redactor,
		Renew: func(ctx context.Context, name string, exchange func([]byte) ([]byte, error)) error {
			return g.secrets.Renew(ctx, name, versions[name], exchange, g.secretRecorder(name, gwv1.SecretChange_SECRET_CHANGE_RENEWED, nil))
		},
	})
	return err
}

// disconnect drops the tokens and connections that were derived from the service's secrets.
func (s *service) disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLinks()
}

func (s *service) closeLinks() {
	if s.httpLink != nil {
		s.httpLink.Close()
	}
	if s.sshLink != nil {
		s.sshLink.Close()
	}
	s.httpLink, s.sshLink = nil, nil
}
