package httpadapter

import (
	"gw/channels/httpchannel"
	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol"
	gwv1 "gw/proto/gw/v1"
)

// Protocol is HTTP.
type Protocol struct{}

// Channel implements protocol.Protocol.
func (Protocol) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_HTTP }

// Request implements protocol.Protocol.
func (Protocol) Request(given *gwv1.Action) protocol.Request {
	if given.GetHttp() == nil {
		return nil
	}
	return Operation{given.GetHttp()}
}

// Service is an [http.NAME] table.
type Service struct {
	httpchannel.Config
	// Env names the variables in which runs get a placeholder.
	Env []string `toml:"env"`
}

// Channel implements action.Upstream.
func (*Service) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_HTTP }

// Connect implements action.Upstream.
func (s *Service) Connect(given action.Credentials) (action.Link, error) {
	return httpchannel.New(&s.Config, httpchannel.Options{Secrets: given.Secrets, Redactor: given.Redactor, Renew: given.Renew})
}
