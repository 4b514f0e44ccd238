// Package logfile defines what one file of the audit log holds and means: its records, its signed head,
// the state that the records build, and the index. The writer, queries and verification share it.
package logfile

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"gw/audit/internal/boltread"
	"gw/audit/internal/store"
	"gw/audit/internal/validtext"
	gwv1 "gw/proto/gw/v1"
)

const (
	// Version is the format that is written. Every earlier one is read.
	Version = 2
	// MaxRecord bounds a stored record, and so the memory that decoding it takes.
	MaxRecord = 16 << 20
	// maxDepth is about twice the nesting of any record that gw writes.
	maxDepth = 12
)

// ErrNewerFormat means that a later version of gw wrote the log.
var ErrNewerFormat = errors.New("it needs a newer gw")

// Unmarshal decodes a record or a value of the index, within bounds on its size and depth. Protobuf refuses
// strings that are not UTF-8, which format 1 could store, so their odd bytes are read as U+FFFD.
func Unmarshal(stored []byte, message proto.Message) error {
	if len(stored) > MaxRecord {
		return errors.New("it is too large")
	}
	options := proto.UnmarshalOptions{RecursionLimit: maxDepth}
	if options.Unmarshal(stored, message) == nil {
		return nil
	}
	return options.Unmarshal(validtext.Encoded(stored, message.ProtoReflect().Descriptor(), maxDepth), message)
}

// Encode returns a value of the index.
func Encode(message proto.Message) []byte {
	data, _ := proto.Marshal(message) // Fails only for text that is not UTF-8, which no applied record has.
	return data
}

// Decode parses the record that is stored under seq.
func Decode(record *gwv1.Record, seq uint64, stored []byte) error {
	err := Unmarshal(stored, record)
	switch {
	case record.Version > Version:
		return fmt.Errorf("record %d has format %d, and this gw reads formats up to %d: %w", seq, record.Version, Version, ErrNewerFormat)
	case err != nil || record.Version == 0:
		return fmt.Errorf("record %d is malformed", seq)
	case record.Seq != seq:
		return fmt.Errorf("record %d is out of place: it calls itself record %d", seq, record.Seq)
	case record.Event == nil:
		return fmt.Errorf("record %d holds an unknown event: %w", seq, ErrNewerFormat)
	}
	return nil
}

// EachStored visits the bytes of the records first to last, which must all be there.
func EachStored(t *boltread.Tree, first, last uint64, visit func(seq uint64, stored []byte) error) error {
	if first > last {
		return nil
	}
	next, stopped := first, false
	err := t.Each(RecordsBucket, store.SeqKey(first), func(key, value []byte) error {
		if len(key) != 8 || binary.BigEndian.Uint64(key) != next {
			return boltread.ErrStop
		}
		err := visit(next, value)
		if next++; err == nil && next > last {
			err = boltread.ErrStop
		}
		stopped = err != nil
		return err
	})
	switch {
	case stopped:
		return err
	case err != nil:
		return fmt.Errorf("record %d cannot be read: %w", next, err)
	}
	return fmt.Errorf("record %d is missing", next)
}

// EachRecord is EachStored for decoded records.
func EachRecord(t *boltread.Tree, first, last uint64, visit func(*gwv1.Record) error) error {
	return EachStored(t, first, last, func(seq uint64, stored []byte) error {
		record := new(gwv1.Record)
		if err := Decode(record, seq, stored); err != nil {
			return err
		}
		return visit(record)
	})
}

// ReadRecord fails if the record is not there.
func ReadRecord(t *boltread.Tree, seq uint64) (found *gwv1.Record, err error) {
	err = EachRecord(t, seq, seq, func(record *gwv1.Record) error { found = record; return nil })
	return found, err
}

// Beginning returns the record that begins an action, if this is one or carries one.
func Beginning(record *gwv1.Record) *gwv1.Record {
	if AttemptOf(record) != nil {
		return record
	}
	return record.GetCarried().GetRunning()
}

// Step returns the ActionStep record that this is or carries, or nil.
func Step(record *gwv1.Record) *gwv1.Record {
	if record.GetActionStep() != nil {
		return record
	}
	return record.GetCarried().GetStep()
}

// NeedsStop reports whether a start began something that runs on at the upstream. Format 1 says so only by its channel.
func NeedsStop(start *gwv1.Record) bool {
	return start.GetActionStarted().GetNeedsStop() || start.GetVersion() == 1 && AttemptOf(start).GetChannel() == gwv1.Channel_CHANNEL_SSH
}

// AttemptOf returns nil unless the record is a start or a refusal.
func AttemptOf(first *gwv1.Record) *gwv1.Attempt {
	if started := first.GetActionStarted(); started != nil {
		return started.GetAttempt()
	}
	return first.GetActionRefused().GetAttempt()
}

// IsLate reports whether a refusal for this reason came after its run's end.
func IsLate(reason gwv1.Reason) bool {
	return reason == gwv1.Reason_REASON_DEADLINE_EXPIRED || reason == gwv1.Reason_REASON_RUN_COMPLETED
}

// OfNoRun reports whether the run that such a refusal names is only the caller's claim.
func OfNoRun(reason gwv1.Reason) bool {
	return reason == gwv1.Reason_REASON_UNKNOWN_RUN || reason == gwv1.Reason_REASON_UNAUTHENTICATED
}
