package audit

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

const formatVersion = 1

// ErrNewerFormat means that a later version of gw wrote the log.
var ErrNewerFormat = errors.New("it needs a newer gw")

func newerFormat(version uint32) error {
	return fmt.Errorf("it has format %d and this gw reads format %d: %w", version, formatVersion, ErrNewerFormat)
}

func seqKey(seq uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), seq) }

// decode parses the record that is stored under seq.
func decode(record *gwv1.Record, seq uint64, stored []byte) error {
	err := proto.Unmarshal(stored, record)
	switch {
	case record.Version > formatVersion:
		return fmt.Errorf("record %d: %w", seq, newerFormat(record.Version))
	case err != nil || record.Version == 0:
		return fmt.Errorf("record %d is malformed", seq)
	case record.Seq != seq:
		return fmt.Errorf("record %d is out of place: it calls itself record %d", seq, record.Seq)
	case record.Event == nil:
		return fmt.Errorf("record %d holds an unknown event: %w", seq, ErrNewerFormat)
	}
	return nil
}

// stored visits the bytes of the records first to last, which must all be there.
func (t *tree) stored(first, last uint64, visit func(seq uint64, stored []byte) error) error {
	if first > last {
		return nil
	}
	next, stopped := first, false
	err := t.each(recordsBucket, seqKey(first), func(key, value []byte) error {
		if len(key) != 8 || binary.BigEndian.Uint64(key) != next {
			return errStop
		}
		err := visit(next, value)
		if next++; err == nil && next > last {
			err = errStop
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

func (t *tree) records(first, last uint64, visit func(*gwv1.Record) error) error {
	return t.stored(first, last, func(seq uint64, stored []byte) error {
		record := new(gwv1.Record)
		if err := decode(record, seq, stored); err != nil {
			return err
		}
		return visit(record)
	})
}

func (t *tree) record(seq uint64) (found *gwv1.Record, err error) {
	err = t.records(seq, seq, func(record *gwv1.Record) error { found = record; return nil })
	return found, err
}

// beginning returns the record that begins an action, if this is one or carries one.
func beginning(record *gwv1.Record) *gwv1.Record {
	if attemptOf(record) != nil {
		return record
	}
	return record.GetCarried().GetRunning()
}

func attemptOf(first *gwv1.Record) *gwv1.Attempt {
	if started := first.GetActionStarted(); started != nil {
		return started.GetAttempt()
	}
	return first.GetActionRefused().GetAttempt()
}

// IsLate reports whether a refusal for this reason came after its run's end.
func IsLate(reason gwv1.Reason) bool {
	return reason == gwv1.Reason_REASON_DEADLINE_EXPIRED || reason == gwv1.Reason_REASON_RUN_COMPLETED
}

// ofNoRun reports whether the run that such a refusal names is only the caller's claim.
func ofNoRun(reason gwv1.Reason) bool {
	return reason == gwv1.Reason_REASON_UNKNOWN_RUN || reason == gwv1.Reason_REASON_UNAUTHENTICATED
}
