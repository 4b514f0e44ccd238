package gateway

import (
	"fmt"

	"gw/gateway/internal/protocol/all"
	"gw/gateway/policy"
	gwv1 "gw/proto/gw/v1"
)

// These give readers of the log what only a protocol knows of its records.

// RequestOf makes a recorded action, and the refs that it pushed, a request for rules to judge.
func RequestOf(attempt *gwv1.Attempt, pushed []*gwv1.RefUpdate) (policy.Request, error) {
	known := all.Of(attempt.GetChannel())
	if known == nil {
		return nil, fmt.Errorf("this gw knows no channel %d", attempt.GetChannel())
	}
	return known.FromLog(attempt, pushed)
}

// Classify describes a recorded action for an export. verb is create, read, update, delete or empty.
func Classify(channel gwv1.Channel, target string, status *int32) (verb string, failed bool) {
	if known := all.Of(channel); known != nil {
		return known.Classify(target, status)
	}
	return "", false
}
