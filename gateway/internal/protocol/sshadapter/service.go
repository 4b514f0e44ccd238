package sshadapter

import (
	"gw/channels/sshchannel"
	"gw/gateway/internal/action"
	"gw/gateway/internal/protocol"
	gwv1 "gw/proto/gw/v1"
)

// Protocol is SSH.
type Protocol struct{}

// Channel implements protocol.Protocol.
func (Protocol) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_SSH }

// Request implements protocol.Protocol.
func (Protocol) Request(given *gwv1.Action) protocol.Request {
	if given.GetSsh() == nil {
		return nil
	}
	return Operation{given.GetSsh()}
}

// Service is an [ssh.NAME] table.
type Service struct{ sshchannel.Config }

// Channel implements action.Upstream.
func (*Service) Channel() gwv1.Channel { return gwv1.Channel_CHANNEL_SSH }

// Connect implements action.Upstream.
func (s *Service) Connect(given action.Credentials) (action.Link, error) {
	return sshchannel.New(&s.Config, given.Secrets, given.Redactor)
}
