package sshchannel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"gw/channels"
	"gw/channels/redact"
)

const (
	maxFailures = 4
	backoff     = 50 * time.Millisecond
	// staleTimeout is how long a pooled connection gets to open a session before another is tried.
	staleTimeout = 3 * time.Second
)

// Service runs commands on one host.
type Service struct {
	pool     *pool
	redactor *redact.Redactor
}

// New prepares a service from a checked Config, without using the network.
func New(config *Config, secrets channels.Secrets, redactor *redact.Redactor) (*Service, error) {
	p := &pool{shell: config.Shell == nil || *config.Shell, dialling: make(chan struct{}, parallelDials)}
	for _, c := range slices.Backward(config.hops()) {
		if len(p.hops) == 0 && (c.Jump != "" || c.Via != nil) {
			return nil, fmt.Errorf("jump = %q does not lead to a host that can be reached directly; name another [ssh] service", c.Jump)
		}
		key, err := c.parsePrivateKey(secrets[c.Secret], secrets[c.PassphraseSecret])
		if err != nil {
			return nil, err
		}
		p.hops = append(p.hops, hop{c, key})
	}
	return &Service{pool: p, redactor: redactor}, nil
}

// LimitIdle sets the most idle connections that the service keeps. 0, the default, is no limit.
// Call it before Do.
func (s *Service) LimitIdle(connections int) { s.pool.maxIdle = connections }

// Close closes idle connections now, and the others as their actions end. An action that is
// waiting for a retry ends with channels.ErrReplaced.
func (s *Service) Close() { s.pool.close() }

// Do runs command, which begins at most once. Any exit status, or a death by signal, is a result.
// If ctx ends or a stream fails, Do stops the command on the host, and the result says whether the
// host confirmed that.
func (s *Service) Do(ctx context.Context, command string, streams channels.Streams, control channels.Control) (channels.Result, error) {
	var result channels.Result
	if err := CheckCommand(command); err != nil {
		return result, err
	}
	err := s.perform(ctx, command, streams, control, &result)
	result.Signal = s.redactor.String(result.Signal)
	if err != nil {
		err = &redactedError{s.redactor.String(err.Error()), err}
	}
	return result, err
}

func (s *Service) perform(ctx context.Context, command string, streams channels.Streams, control channels.Control, result *channels.Result) error {
	session, err := s.openSession(ctx, control, result)
	if err != nil {
		return err
	}
	return newAction(ctx, session, streams, control, s.redactor).perform(command, result)
}

type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }

// openSession may retry, because it sends nothing of the command.
func (s *Service) openSession(ctx context.Context, control channels.Control, result *channels.Result) (*session, error) {
	for failures := 0; ; {
		if err := control.Check(); err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if result.Attempts > 0 && s.pool.isClosed() {
			return nil, channels.ErrReplaced
		}
		result.Attempts++
		c := s.pool.acquire()
		pooled, timeout := c.established(), dialTimeout
		if pooled {
			timeout = staleTimeout
		}
		session, err := c.openSession(ctx, timeout)
		if err == nil {
			return session, nil
		}
		refusal, refused := errors.AsType[*ssh.OpenChannelError](err)
		switch {
		case ctx.Err() != nil:
			continue
		case !c.established() && !hungUp(err):
			return nil, err
		case errors.Is(err, errFull), pooled && !refused:
			continue
		case refused:
			err = fmt.Errorf("%s refused a session (%w); gw needs MaxSessions of 2 or more, or shell = false", s.pool.address(), refusal)
		}
		failures++
		if failures == maxFailures {
			return nil, err
		}
		closesWithin(ctx.Done(), backoff<<failures)
	}
}
