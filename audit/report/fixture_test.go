package report

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"gw/audit"
	"gw/audit/query"
	"gw/audit/verify"
	gwv1 "gw/proto/gw/v1"
)

var epoch = time.Date(2026, 3, 2, 9, 14, 0, 0, time.UTC)

const (
	expiry = gwv1.Reason_REASON_DEADLINE_EXPIRED
	denied = gwv1.Reason_REASON_POLICY_DENIED
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// story collects records. Its times are seconds after epoch.
type story struct{ records []*gwv1.Record }

func at(seconds float64) int64 { return epoch.UnixNano() + int64(seconds*1e9) }

func (s *story) add(seconds float64, record *gwv1.Record) {
	record.Time = at(seconds)
	s.records = append(s.records, record)
}

func (s *story) create(seconds float64, run, profile string, labels map[string]string) {
	s.add(seconds, &gwv1.Record{Event: &gwv1.Record_RunCreated{RunCreated: &gwv1.RunCreated{
		RunId: run, Profile: profile, Labels: labels, Deadline: &gwv1.Deadline{Wall: at(seconds + 1800)},
	}}})
}

func (s *story) end(seconds float64, run string, cause gwv1.EndCause, note string) {
	ended := &gwv1.RunEnded{RunId: run, Cause: cause, EndedAt: at(seconds), Note: []byte(note)}
	if cause == gwv1.EndCause_END_CAUSE_EXPIRE {
		ended.By = &gwv1.Caller{Uid: new(uint32(1000))}
	}
	s.add(seconds, &gwv1.Record{Event: &gwv1.Record_RunEnded{RunEnded: ended}})
}

// attempt takes a service's name and a target.
func attempt(run, action string) *gwv1.Attempt {
	id := uuid.Must(uuid.NewV7())
	service, target, _ := strings.Cut(action, " ")
	return &gwv1.Attempt{
		ActionId: id[:], RunId: run, Service: []byte(service), Target: []byte(target),
		Caller: &gwv1.Caller{Door: gwv1.Door_DOOR_PROXY, Uid: new(uint32(1001)), Pid: 48213},
	}
}

// act returns the action's end, for the caller to change.
func (s *story) act(from, to float64, run, action string) *gwv1.ActionEnded {
	started := &gwv1.ActionStarted{Attempt: attempt(run, action)}
	ended := &gwv1.ActionEnded{ActionId: started.Attempt.ActionId, Outcome: gwv1.Outcome_OUTCOME_OK, Effect: gwv1.Effect_EFFECT_POSSIBLE}
	s.add(from, &gwv1.Record{Event: &gwv1.Record_ActionStarted{ActionStarted: started}})
	s.add(to, &gwv1.Record{Event: &gwv1.Record_ActionEnded{ActionEnded: ended}})
	return ended
}

func (s *story) cut(from, to float64, run, action string, stop gwv1.RemoteStop) {
	ended := s.act(from, to, run, action)
	ended.Outcome, ended.Reason, ended.RemoteStop = gwv1.Outcome_OUTCOME_CUT_OFF, expiry, stop
}

func (s *story) refuse(seconds float64, run, action string, reason gwv1.Reason) {
	s.add(seconds, &gwv1.Record{Event: &gwv1.Record_ActionRefused{ActionRefused: &gwv1.ActionRefused{Attempt: attempt(run, action), Reason: reason}}})
}

// write makes a real log of the records, in the order of their times, and returns its folder.
func (s *story) write(t testing.TB) string {
	slices.SortStableFunc(s.records, func(a, b *gwv1.Record) int { return cmp.Compare(a.Time, b.Time) })
	dir, now := t.TempDir(), epoch.Add(time.Hour)
	log, err := audit.Open(audit.Options{Dir: dir, Now: func() time.Time { return now }})
	check(t, err)
	for batch := range slices.Chunk(s.records, 2000) {
		var commits []*audit.Commit
		for _, record := range batch {
			commits = append(commits, log.Append(record))
		}
		for _, commit := range commits {
			check(t, commit.Wait())
		}
	}
	check(t, log.Close())
	return dir
}

// morning is three runs. One is expired in the middle of a command, and its process keeps trying.
func morning() *story {
	s := new(story)
	s.create(0, "triage-4127", "triage", map[string]string{"repo": "acme/web"})
	for i := range 300 {
		start := float64(i/30*52) + float64(i%30*(3+i/30%4))/6
		s.act(start+2, start+2.4, "triage-4127", "github GET /repos/acme/web/issues")
	}
	s.act(131, 140, "triage-4127", "github GET /repos/acme/web/tarball").Outcome = gwv1.Outcome_OUTCOME_FAILED
	s.end(524, "triage-4127", gwv1.EndCause_END_CAUSE_FINISH, "")

	s.create(600, "deploy-0932", "deploy", map[string]string{"repo": "acme/api"})
	for _, start := range []float64{604, 611, 619, 640, 702, 709, 815, 822, 830} {
		s.act(start, start+1.5, "deploy-0932", "github GET /repos/acme/api/pulls/318")
	}
	s.act(645, 696, "deploy-0932", "build make test")
	s.act(718, 802, "deploy-0932", "build make image")
	s.refuse(808, "deploy-0932", "github DELETE /repos/acme/api/branches/main/protection", denied)
	s.cut(841, 912.03, "deploy-0932", "build ./deploy.sh production", gwv1.RemoteStop_REMOTE_STOP_CONFIRMED)
	s.end(912, "deploy-0932", gwv1.EndCause_END_CAUSE_EXPIRE, "wrong environment")
	s.refuse(913.25, "deploy-0932", "build ./deploy.sh production", expiry)
	s.refuse(1164, "deploy-0932", "github POST /repos/acme/api/deployments", expiry)

	s.create(2900, "review-2210", "review", nil)
	s.act(2930, 2990, "review-2210", "github GET /acme/api.git/info/refs")
	return s
}

func verified(t testing.TB, dirs ...string) (*query.Files, *verify.Report) {
	var paths []string
	var options verify.Options
	for _, dir := range dirs {
		key, err := verify.ReadKey(filepath.Join(dir, audit.PublicKeyFile))
		check(t, err)
		paths, options.Keys = append(paths, filepath.Join(dir, audit.CurrentFile)), append(options.Keys, key)
	}
	log, verdict, err := verify.Open(t.Context(), paths, options)
	check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log, verdict
}

func render(t testing.TB, dirs ...string) string {
	log, verdict := verified(t, dirs...)
	var page strings.Builder
	check(t, Write(t.Context(), &page, log, Options{Verdict: verdict, Version: "v1.0.0"}))
	return page.String()
}

// hostile puts the text wherever a user's text can go.
func hostile(text string) *story {
	s := new(story)
	s.create(0, text, text, map[string]string{text: text})
	s.cut(1, 3, text, strings.ReplaceAll(text, " ", "/")+" "+text, gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED)
	s.act(1, 4, text, "api "+text).Outcome = gwv1.Outcome_OUTCOME_UNKNOWN
	s.end(2, text, gwv1.EndCause_END_CAUSE_EXPIRE, text)
	s.refuse(5, text, "api \xff"+text, expiry)
	return s
}
