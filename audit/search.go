package audit

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/proto"

	gwv1 "gw/proto/gw/v1"
)

// search says which part of a log to read. It only saves work: what it finds may hold more.
type search struct {
	runID    string
	actionID []byte
	// skip rules out a segment by its summary.
	skip func(*gwv1.Segment) bool
}

func searchByID(id []byte) search {
	return search{actionID: id, skip: func(s *gwv1.Segment) bool {
		return bytes.Compare(id, s.MinActionId) < 0 || bytes.Compare(id, s.MaxActionId) > 0
	}}
}

// actions visits the log's actions in the order in which they began.
func (c chain) actions(ctx context.Context, s search, visit func(*gwv1.LoggedAction) error) error {
	for i, f := range c {
		// What is running at the end of this file is looked up in the later ones.
		later := c[i+1:]
		err := f.actions(ctx, s, func(action *gwv1.LoggedAction) error {
			if seq := action.First.Seq; seq < f.first && slices.ContainsFunc(c[:i], func(earlier *file) bool { return seq <= earlier.head.Records }) {
				return nil
			}
			for _, next := range later {
				if Outcome(action) != gwv1.Outcome_OUTCOME_RUNNING {
					break
				}
				carried, err := next.carried(ctx)
				if err != nil {
					return err
				}
				action.End = carried[action.First.Seq]
			}
			return visit(action)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// carried returns the ends in this file of actions that began before it, by the number of their start.
func (f *file) carried(ctx context.Context) (map[uint64]*gwv1.Record, error) {
	if f.carriedEnds != nil {
		return f.carriedEnds, nil
	}
	ends := map[uint64]*gwv1.Record{}
	err := f.actions(ctx, search{}, func(action *gwv1.LoggedAction) error {
		if action.First.Seq >= f.first {
			return errStop
		}
		ends[action.First.Seq] = action.End
		return nil
	})
	if err = unlessStop(err); err == nil {
		f.carriedEnds = ends
	}
	return ends, err
}

// actions reads a segment at a time, so that a slow visitor holds nothing up.
func (f *file) actions(ctx context.Context, s search, visit func(*gwv1.LoggedAction) error) error {
	scan := scan{search: s, next: f.first, last: f.head.Records}
	for scan.next <= scan.last {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.view(scan.step); err != nil {
			return err
		}
		if err := visitAll(scan.found, visit); err != nil {
			return err
		}
	}
	return nil
}

// scan pairs the starts and the ends in one file.
type scan struct {
	search
	next, last uint64
	found      []*gwv1.LoggedAction
	unended    map[string]unended
	// tailEnds holds the ends that the index does not cover yet, by action ID.
	tailEnds map[string]*gwv1.Record
}

type unended struct {
	*gwv1.LoggedAction
	seq uint64
}

// step reads the next segment that may hold something, or else the records after the last segment.
func (s *scan) step(t *tree) error {
	s.found, s.unended = nil, map[string]unended{}
	last, block, err := s.seek(t)
	switch {
	case err != nil:
	case block != nil:
		err = s.readBlock(t, block)
	default:
		err = t.stored(s.next, last, s.take)
	}
	if s.next = last + 1; err != nil {
		return err
	}
	for id, action := range s.unended {
		if action.End, err = s.lateEnd(t, id, action.seq); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) seek(t *tree) (last uint64, block []byte, err error) {
	last = s.last
	err = t.each(segmentsBucket, seqKey(s.next), func(_, stored []byte) error {
		segment := new(gwv1.Segment)
		if proto.Unmarshal(stored, segment) != nil || segment.FirstSeq != s.next || segment.LastSeq < s.next {
			return errIndexDamaged
		}
		wanted := segment.MinActionId != nil && (s.skip == nil || !s.skip(segment))
		if wanted && s.runID != "" {
			if block, err = t.get(blocksBucket, blockKey(segment.LastSeq, s.runID)); err != nil {
				return err
			}
			wanted = block != nil
		}
		if wanted || segment.LastSeq >= s.last {
			last = min(segment.LastSeq, s.last)
			return errStop
		}
		s.next = segment.LastSeq + 1
		return nil
	})
	return last, block, err
}

func (s *scan) readBlock(t *tree, block []byte) error {
	for seq := uint64(0); len(block) > 0; {
		delta, n := binary.Uvarint(block)
		if n <= 0 || delta == 0 {
			return errIndexDamaged
		}
		if seq, block = seq+delta, block[n:]; seq > s.last {
			break
		}
		if err := t.stored(seq, seq, s.take); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) take(seq uint64, stored []byte) error {
	if !bytes.Contains(stored, s.actionID) {
		return nil
	}
	record := new(gwv1.Record)
	if err := decode(record, seq, stored); err != nil {
		return err
	}
	if first := beginning(record); first != nil {
		action := &gwv1.LoggedAction{First: first}
		if s.found = append(s.found, action); first.GetActionStarted() != nil {
			s.unended[string(attemptOf(first).GetActionId())] = unended{action, seq}
		}
	} else if action, ok := s.unended[string(record.GetActionEnded().GetActionId())]; ok {
		action.End = record
		delete(s.unended, string(record.GetActionEnded().GetActionId()))
	}
	return nil
}

// lateEnd finds an end that is not in the segment of its start. It returns nil for a running action.
func (s *scan) lateEnd(t *tree, id string, start uint64) (*gwv1.Record, error) {
	stored, err := t.get(endsBucket, seqKey(start))
	if err != nil {
		return nil, err
	}
	if len(stored) == 8 {
		if end := binary.BigEndian.Uint64(stored); end <= s.last {
			return t.record(end)
		}
		return nil, nil
	}
	if s.tailEnds == nil {
		s.tailEnds = map[string]*gwv1.Record{}
		resume, err := t.resume()
		if err != nil {
			return nil, err
		}
		err = t.records(max(resume.Seq+1, s.next), s.last, func(record *gwv1.Record) error {
			if ended := record.GetActionEnded(); ended != nil {
				s.tailEnds[string(ended.ActionId)] = record
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return s.tailEnds[id], nil
}
