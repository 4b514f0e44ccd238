package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"gw/gateway/config"
)

// The keys, below the configured prefix. Every node follows those under statePrefix.
const (
	statePrefix = "state/"
	// headKey gets a random value in every change of the state. Its revision says how far a node must
	// have come, and its values chain the changes, so that a restored etcd cannot pass for the old one.
	headKey = statePrefix + "head"
	// callKey is written to ask every node to say when it has applied all that came before.
	callKey        = statePrefix + "call"
	runPrefix      = statePrefix + "runs/"
	lockdownPrefix = statePrefix + "lockdowns/"

	nodePrefix       = "nodes/"
	checkpointPrefix = "checkpoints/"
)

const (
	// attemptTime bounds one request, because a silent member fails none. requestTime outlasts an election.
	attemptTime = 2 * time.Second
	requestTime = 5 * time.Second
	retryPause  = 100 * time.Millisecond
	pageSize    = 5000
)

// store is the fleet's part of etcd.
type store struct {
	client *etcd.Client
	kv     etcd.KV
	prefix string
	// lastTimeout is gRPC's account of the last timeout. etcd's client drops it, though it names the cause.
	lastTimeout atomic.Pointer[string]
}

func dial(settings *config.Fleet) (*store, error) {
	s := &store{prefix: strings.TrimSuffix(cmp.Or(settings.Prefix, "/gw"), "/") + "/"}
	reconnect := backoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = retryPause, time.Second
	options := etcd.Config{
		Endpoints: settings.Endpoints, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: attemptTime,
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: requestTime}),
			grpc.WithChainUnaryInterceptor(s.noteTimeout), grpc.WithNoProxy(),
		},
	}
	var err error
	if strings.HasPrefix(settings.Endpoints[0], "https:") {
		options.TLS, err = tlsConfig(settings)
		if err != nil {
			return nil, err
		}
	}
	s.client, err = etcd.New(options)
	if err != nil {
		return nil, err
	}
	s.kv = namespace.NewKV(s.client.KV, s.prefix)
	return s, nil
}

func (s *store) noteTimeout(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if status.Code(err) == codes.DeadlineExceeded {
		s.lastTimeout.Store(new(status.Convert(err).Message()))
	}
	return err
}

// request makes a call that is safe to repeat, until it succeeds or requestTime has passed.
func request[T any](ctx context.Context, s *store, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(etcd.WithRequireLeader(ctx), requestTime)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptTime)
		reply, err := call(attempt)
		cancel()
		if err == nil {
			return reply, nil
		}
		if !sleep(ctx, retryPause) {
			if cause := s.lastTimeout.Load(); cause != nil && errors.Is(err, context.DeadlineExceeded) {
				return reply, fmt.Errorf("etcd does not answer: %s", *cause)
			}
			return reply, fmt.Errorf("etcd: %w", err)
		}
	}
}

func (s *store) get(ctx context.Context, key string, options ...etcd.OpOption) (*etcd.GetResponse, error) {
	return request(ctx, s, func(ctx context.Context) (*etcd.GetResponse, error) { return s.kv.Get(ctx, key, options...) })
}

func (s *store) txn(ctx context.Context, conditions []etcd.Cmp, ops ...etcd.Op) (*etcd.TxnResponse, error) {
	return request(ctx, s, func(ctx context.Context) (*etcd.TxnResponse, error) {
		return s.kv.Txn(ctx).If(conditions...).Then(ops...).Commit()
	})
}

// change is txn for writes under statePrefix.
func (s *store) change(ctx context.Context, conditions []etcd.Cmp, ops ...etcd.Op) (*etcd.TxnResponse, error) {
	return s.txn(ctx, conditions, append(ops, etcd.OpPut(headKey, rand.Text()))...)
}

// list reads all the keys with a prefix as they were at one revision.
func (s *store) list(ctx context.Context, prefix string) (all []*mvccpb.KeyValue, revision int64, _ error) {
	for from := prefix; ; from = string(all[len(all)-1].Key) + "\x00" {
		page, err := s.get(ctx, from, etcd.WithRange(etcd.GetPrefixRangeEnd(prefix)), etcd.WithLimit(pageSize), etcd.WithRev(revision))
		if err != nil {
			return nil, 0, err
		}
		all, revision = append(all, page.Kvs...), cmp.Or(revision, page.Header.Revision)
		if !page.More {
			return all, revision, nil
		}
	}
}

func unchanged(key string, revision int64) etcd.Cmp {
	return etcd.Compare(etcd.ModRevision(key), "=", revision)
}

func put(key string, value proto.Message, options ...etcd.OpOption) etcd.Op {
	encoded, _ := proto.Marshal(value) // Fails only for text that is not UTF-8, which no stored record has.
	return etcd.OpPut(key, string(encoded), options...)
}

func (s *store) unreadable(key []byte) error {
	return fmt.Errorf("etcd's key %q is not as gw writes it; delete it, or give the fleet a prefix of its own", s.prefix+string(key))
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
