package verify

import (
	"context"
	"crypto/sha256"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	gwv1 "gw/proto/gw/v1"
)

const (
	batchRecords, batchBytes = 512, 256 << 10
	// large is the size from which a record is decoded only in its turn. It may take a hundred times that in memory.
	large = 16 << 10
)

// parsed is a record that has been hashed and decoded. It is valid until its batch is released.
type parsed struct {
	seq    uint64
	stored []byte
	sum    [sha256.Size]byte
	record gwv1.Record
	err    error

	// Room for the messages of a start or an end, none of which the state keeps.
	startEvent gwv1.Record_ActionStarted
	start      gwv1.ActionStarted
	attempt    gwv1.Attempt
	caller     gwv1.Caller
	endEvent   gwv1.Record_ActionEnded
	end        gwv1.ActionEnded
}

func (p *parsed) parse() {
	p.sum = sha256.Sum256(p.stored)
	if len(p.stored) >= large || !p.parseStartOrEnd() {
		p.err = logfile.Decode(&p.record, p.seq, p.stored)
	}
}

// parseStartOrEnd spares nearly every record the allocations and reflection of protobuf's oneof. It reports false
// for anything but a sound start or end with exactly the fields 1 to 4 before it, which is how gw writes them.
func (p *parsed) parseStartOrEnd() bool {
	rest, sound := p.stored, true
	value := func(number protowire.Number, kind protowire.Type) []byte {
		gotNumber, gotKind, size := protowire.ConsumeField(rest)
		sound = sound && size > 0 && gotNumber == number && gotKind == kind && rest[0] < 0x80
		if !sound {
			return nil
		}
		field := rest[1:size]
		rest = rest[size:]
		return field
	}
	version, _ := protowire.ConsumeVarint(value(1, protowire.VarintType))
	seq, _ := protowire.ConsumeVarint(value(2, protowire.VarintType))
	previous, _ := protowire.ConsumeBytes(value(3, protowire.BytesType))
	at, _ := protowire.ConsumeFixed64(value(4, protowire.Fixed64Type))
	number, _, _ := protowire.ConsumeTag(rest)
	event, _ := protowire.ConsumeBytes(value(number, protowire.BytesType))
	if !sound || len(rest) > 0 || version == 0 || version > logfile.Version || seq != p.seq {
		return false
	}
	p.record.Version, p.record.Seq, p.record.PrevHash, p.record.Time = uint32(version), seq, previous, int64(at)
	into := proto.UnmarshalOptions{Merge: true, AllowPartial: true}
	switch number {
	case 5:
		p.record.Event, p.startEvent.ActionStarted, p.start.Attempt, p.attempt.Caller = &p.startEvent, &p.start, &p.attempt, &p.caller
		return into.Unmarshal(event, &p.start) == nil
	case 6:
		p.record.Event, p.endEvent.ActionEnded = &p.endEvent, &p.end
		return into.Unmarshal(event, &p.end) == nil
	}
	return false
}

// batch is records that one goroutine parses. ready is closed when it has, except for the large ones.
type batch struct {
	records []parsed
	size    int
	ready   chan struct{}
}

var batches = sync.Pool{New: func() any { return &batch{records: make([]parsed, 0, batchRecords)} }}

func (b *batch) release() {
	clear(b.records)
	b.records, b.size = b.records[:0], 0
	batches.Put(b)
}

func (b *batch) parse() {
	defer close(b.ready)
	for i := range b.records {
		if p := &b.records[i]; len(p.stored) < large {
			p.parse()
		}
	}
}

// parseAll sends the records first to last in order, and parses them on all cores.
func parseAll(ctx context.Context, t *boltread.Tree, first, last uint64, to chan<- *batch) error {
	b := batches.Get().(*batch)
	send := func() {
		b.ready = make(chan struct{})
		go b.parse()
		to <- b
	}
	defer send()
	return logfile.EachStored(t, first, last, func(seq uint64, stored []byte) error {
		b.records, b.size = b.records[:len(b.records)+1], b.size+len(stored)
		p := &b.records[len(b.records)-1]
		p.seq, p.stored = seq, stored
		if len(b.records) < batchRecords && b.size < batchBytes {
			return nil
		}
		send()
		b = batches.Get().(*batch)
		return ctx.Err()
	})
}
