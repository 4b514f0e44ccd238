// Package all lists the protocols. Adding one means adding it here.
package all

import (
	"gw/gateway/internal/protocol"
	"gw/gateway/internal/protocol/httpadapter"
	"gw/gateway/internal/protocol/sshadapter"
	"gw/gateway/internal/protocol/tunneladapter"
)

// Protocols are those that gw speaks.
var Protocols = []protocol.Protocol{httpadapter.Protocol{}, sshadapter.Protocol{}, tunneladapter.Protocol{}}
