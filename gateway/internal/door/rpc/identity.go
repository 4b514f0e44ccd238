package rpc

import (
	"context"
	"strings"

	"google.golang.org/grpc/metadata"

	"gw/gateway/internal/action"
)

// process says who is calling, whatever token it sent.
func (d *door) process(ctx context.Context) action.Identity {
	conn := connOf(ctx)
	return action.Identity{Caller: conn.caller, Admin: conn.unconfined && d.Admin.Admits(conn.caller.GetUid())}
}

// identify says who is acting. A token, if there is one, counts instead of being an admin.
func (d *door) identify(ctx context.Context) action.Identity {
	authorization := firstMetadata(ctx, "authorization")
	if authorization == "" {
		return d.process(ctx)
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	return action.Identity{Caller: connOf(ctx).caller, Token: strings.TrimSpace(token)}
}

func firstMetadata(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
