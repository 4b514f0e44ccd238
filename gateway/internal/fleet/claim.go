package fleet

import (
	"maps"
	"slices"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
)

// claimGap is the longest that new runs wait for those before them, whose request may have met a silent member.
const claimGap = 250 * time.Millisecond

// claims are new runs that share a transaction. Each transaction costs every node two messages and a commit of its log.
type claims struct {
	// Node.mu guards writes and size. writes is by run, and is nil once the transaction is under way.
	writes map[string]etcd.Op
	size   int

	done       chan struct{}
	stale, err error
}

// claim writes a new run unless etcd has one with its ID, and waits for this node to apply the winner. stale is why it
// could not. A lone caller is not held up, and those who come meanwhile go together.
func (n *Node) claim(id string, write etcd.Op) (stale, err error) {
	size := len(write.ValueBytes())
	n.mu.Lock()
	previous := n.claims
	if previous == nil || previous.writes == nil || len(previous.writes) == runsAtOnce || previous.size+size > bytesAtOnce {
		n.claims = &claims{writes: map[string]etcd.Op{}, done: make(chan struct{})}
	}
	batch := n.claims
	// etcd refuses a transaction that writes a key twice. The claim that is replaced loses, as to another node's.
	batch.writes[id] = etcd.OpTxn([]etcd.Cmp{unchanged(runPrefix+id, 0)}, []etcd.Op{write}, nil)
	batch.size += size
	n.mu.Unlock()
	if batch != previous {
		n.send(batch, previous)
	}
	<-batch.done
	return batch.stale, batch.err
}

func (n *Node) send(batch, previous *claims) {
	defer close(batch.done)
	if previous != nil {
		select {
		case <-previous.done:
		case <-time.After(claimGap):
		}
	}
	var writes []etcd.Op
	n.locked(func() { writes, batch.writes = slices.Collect(maps.Values(batch.writes)), nil })
	if _, batch.err = n.store.change(n.ctx, nil, writes...); batch.err == nil {
		batch.stale = n.sync()
	}
}
