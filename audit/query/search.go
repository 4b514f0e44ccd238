package query

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/proto"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
	"gw/audit/internal/segments"
	"gw/audit/internal/store"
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
	// carried holds, for each file that was asked, the actions carried into it.
	carried := map[*logfile.File]map[uint64]*gwv1.LoggedAction{}
	for i, f := range c {
		// What is running at the end of this file is looked up in the later ones.
		later := c[i+1:]
		err := actionsIn(ctx, f, s, func(action *gwv1.LoggedAction) error {
			if seq := action.First.Seq; seq < f.First && slices.ContainsFunc(c[:i], func(earlier *logfile.File) bool { return seq <= earlier.Head.Records }) {
				return nil
			}
			for _, next := range later {
				if Outcome(action) != gwv1.Outcome_OUTCOME_RUNNING {
					break
				}
				if carried[next] == nil {
					var err error
					if carried[next], err = carriedInto(ctx, next); err != nil {
						return err
					}
				}
				if rest := carried[next][action.First.Seq]; rest != nil {
					action.End, action.Steps, action.MoreSteps = rest.End, rest.Steps, rest.MoreSteps
				} else {
					action.End = missingEnd(action.First)
				}
			}
			return visit(action)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// missingEnd stands for the end of an action that a later file was not given. It has no time.
func missingEnd(first *gwv1.Record) *gwv1.Record {
	return &gwv1.Record{Event: &gwv1.Record_ActionEnded{ActionEnded: &gwv1.ActionEnded{
		ActionId: logfile.AttemptOf(first).GetActionId(), Outcome: gwv1.Outcome_OUTCOME_UNKNOWN, Effect: gwv1.Effect_EFFECT_POSSIBLE,
		Detail: []byte("it ended in a sealed file that is not here"),
	}}}
}

// carriedInto returns the actions in a file that began before it, by the number of their start.
func carriedInto(ctx context.Context, f *logfile.File) (map[uint64]*gwv1.LoggedAction, error) {
	carried := map[uint64]*gwv1.LoggedAction{}
	return carried, boltread.UnlessStop(actionsIn(ctx, f, search{}, func(action *gwv1.LoggedAction) error {
		if action.First.Seq >= f.First {
			return boltread.ErrStop
		}
		carried[action.First.Seq] = action
		return nil
	}))
}

// actionsIn reads a segment at a time, so that a slow visitor holds nothing up.
func actionsIn(ctx context.Context, f *logfile.File, s search, visit func(*gwv1.LoggedAction) error) error {
	scan := scan{search: s, next: f.First, last: f.Head.Records}
	for scan.next <= scan.last {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.View(scan.step); err != nil {
			return err
		}
		if err := visitAll(scan.found, visit); err != nil {
			return err
		}
	}
	return nil
}

// scan joins the starts, steps and ends in one file.
type scan struct {
	search
	next, last uint64
	found      []*gwv1.LoggedAction
	unended    map[string]*unended
	// tail holds the steps and ends that the index does not cover yet, by action ID.
	tail map[string][]*gwv1.Record
}

// maxStepBytes keeps an action within a message of the API.
const maxStepBytes = 1 << 20

// unended is an action whose end has not been read.
type unended struct {
	*gwv1.LoggedAction
	// start and last are the records of this file that hold its start, and the last that was added.
	start, last uint64
	stepBytes   int
}

// ownerOf returns the action's ID if the record is, or carries, a step or an end.
func ownerOf(record *gwv1.Record) string {
	if step := logfile.Step(record); step != nil {
		return string(step.GetActionStep().GetActionId())
	}
	return string(record.GetActionEnded().GetActionId())
}

// add takes in a step or the end, unless it has been added.
func (u *unended) add(record *gwv1.Record) {
	if record.Seq <= u.last || u.End != nil {
		return
	}
	u.last = record.Seq
	step := logfile.Step(record)
	switch {
	case step == nil:
		u.End = record
	case len(u.Steps) == logfile.MaxSteps || u.stepBytes >= maxStepBytes:
		u.MoreSteps = true
	default:
		u.Steps, u.stepBytes = append(u.Steps, step), u.stepBytes+proto.Size(step)
	}
}

// step reads the next segment that may hold something, or else the records after the last segment.
func (s *scan) step(t *boltread.Tree) error {
	s.found, s.unended = nil, map[string]*unended{}
	last, block, err := s.seek(t)
	switch {
	case err != nil:
	case block != nil:
		err = s.readBlock(t, block)
	default:
		err = logfile.EachStored(t, s.next, last, s.take)
	}
	s.next = last + 1
	if err != nil {
		return err
	}
	for id, action := range s.unended {
		if err := s.readLater(t, id, action); err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) seek(t *boltread.Tree) (last uint64, block []byte, err error) {
	last = s.last
	err = t.Each(segments.SegmentsBucket, store.SeqKey(s.next), func(_, stored []byte) error {
		segment := new(gwv1.Segment)
		if logfile.Unmarshal(stored, segment) != nil || segment.FirstSeq != s.next || segment.LastSeq < s.next {
			return logfile.ErrIndexDamaged
		}
		wanted := segment.MinActionId != nil && (s.skip == nil || !s.skip(segment))
		if wanted && s.runID != "" {
			if block, err = t.Get(segments.BlocksBucket, segments.BlockKey(segment.LastSeq, s.runID)); err != nil {
				return err
			}
			wanted = block != nil
		}
		if wanted || segment.LastSeq >= s.last {
			last = min(segment.LastSeq, s.last)
			return boltread.ErrStop
		}
		s.next = segment.LastSeq + 1
		return nil
	})
	return last, block, err
}

func (s *scan) readBlock(t *boltread.Tree, block []byte) error {
	for seq := uint64(0); len(block) > 0; {
		delta, n := binary.Uvarint(block)
		if n <= 0 || delta == 0 {
			return logfile.ErrIndexDamaged
		}
		seq, block = seq+delta, block[n:]
		if seq > s.last {
			break
		}
		if err := logfile.EachStored(t, seq, seq, s.take); err != nil {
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
	if err := logfile.Decode(record, seq, stored); err != nil {
		return err
	}
	if first := logfile.Beginning(record); first != nil {
		action := &gwv1.LoggedAction{First: first}
		s.found = append(s.found, action)
		if first.GetActionStarted() != nil {
			s.unended[string(logfile.AttemptOf(first).GetActionId())] = &unended{LoggedAction: action, start: seq, last: seq}
		}
	} else if action := s.unended[ownerOf(record)]; action != nil {
		action.add(record)
		if action.End != nil {
			delete(s.unended, ownerOf(record))
		}
	}
	return nil
}

// readLater adds the steps and the end that are not in the segment of the action's start.
func (s *scan) readLater(t *boltread.Tree, id string, action *unended) error {
	var later []uint64
	prefix := store.SeqKey(action.start)
	err := t.Each(segments.EndsBucket, prefix, func(key, stored []byte) error {
		if !bytes.HasPrefix(key, prefix) {
			return boltread.ErrStop
		}
		if len(stored) != 8 {
			return logfile.ErrIndexDamaged
		}
		later = append(later, binary.BigEndian.Uint64(stored))
		return nil
	})
	if err != nil {
		return err
	}
	for _, seq := range slices.Sorted(slices.Values(later)) {
		if seq > s.last {
			break
		}
		record, err := logfile.ReadRecord(t, seq)
		if err != nil {
			return err
		}
		action.add(record)
	}
	if action.End != nil {
		return nil
	}
	if err := s.readTail(t); err != nil {
		return err
	}
	for _, record := range s.tail[id] {
		action.add(record)
	}
	return nil
}

func (s *scan) readTail(t *boltread.Tree) error {
	if s.tail != nil {
		return nil
	}
	resume, err := logfile.ReadResume(t)
	if err != nil {
		return err
	}
	s.tail = map[string][]*gwv1.Record{}
	return logfile.EachRecord(t, max(resume.Seq+1, s.next), s.last, func(record *gwv1.Record) error {
		if id := ownerOf(record); id != "" {
			s.tail[id] = append(s.tail[id], record)
		}
		return nil
	})
}
