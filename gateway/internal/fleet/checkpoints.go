package fleet

import (
	"context"
	"fmt"

	etcd "go.etcd.io/etcd/client/v3"

	"gw/audit"
	"gw/gateway/config"
)

func checkpointsOf(node string) string { return checkpointPrefix + node + "/" }

// publish stores the log's signed head, and returns how many records it covers, or 0 if it was not stored.
// Each start of a daemon has its own key, so a log that was rolled back cannot replace the evidence.
func (n *Node) publish(ctx context.Context) (uint64, error) {
	text, records := n.Log.Checkpoint()
	reply, err := n.store.txn(ctx, []etcd.Cmp{n.registered()}, etcd.OpPut(n.checkpointKey, text))
	if err != nil || !reply.Succeeded {
		return 0, err
	}
	return records, nil
}

// Checkpoints fetches those that the configured node has published: the last from each start of its daemon.
func Checkpoints(ctx context.Context, settings *config.Fleet) ([]audit.Checkpoint, error) {
	store, err := dial(settings)
	if err != nil {
		return nil, err
	}
	defer store.client.Close()
	published, _, err := store.list(ctx, checkpointsOf(settings.Node))
	if err != nil {
		return nil, err
	}
	if len(published) == 0 {
		return nil, fmt.Errorf("etcd holds no checkpoint of node %s; `gw serve` publishes one once it has joined the fleet", settings.Node)
	}
	checkpoints := make([]audit.Checkpoint, len(published))
	for i, kv := range published {
		checkpoints[i], err = audit.ParseCheckpoint(string(kv.Value))
		if err != nil {
			return nil, store.unreadable(kv.Key)
		}
	}
	return checkpoints, nil
}
