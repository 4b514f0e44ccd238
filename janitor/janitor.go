// Package janitor finds processes that were left behind, says who started them, and ends them once
// the operator has written that decision down.
//
// The unit of a decision is an orphan with all its descendants. It is swept whole or not at all,
// because a parent that is told to stop often stops its children.
package janitor

import (
	"os"
	"path/filepath"
	"time"

	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
)

// Janitor works from /proc and one folder.
type Janitor struct {
	// Dir holds the whitelist, the mode and the two histories. It is created when first written to.
	Dir string
	// Runs asks the gateway. It is called only when a process names a run; if it fails, such a
	// process is spared.
	Runs func() (Runs, error)
}

// Runs is what a gateway knows.
type Runs struct {
	// Socket is its action socket, which tells its runs from another gateway's.
	Socket string
	Active map[string]bool
}

// Options say what to look at, and narrow what is swept.
type Options struct {
	// TTL is the age past which a process counts as old.
	TTL time.Duration
	// MinAge leaves out younger orphans.
	MinAge         time.Duration
	OnlyConfirmed  bool
	OnlyAttributed bool
	AllUsers       bool
}

// Tier is how strong the evidence is.
type Tier string

// The tiers. Possible is never swept.
const (
	Confirmed Tier = "confirmed"
	Likely    Tier = "likely"
	Possible  Tier = "possible"
)

// Decision is what becomes of a process.
type Decision string

// The decisions. In the history, Failed follows the Killed that was recorded before the signal.
const (
	WouldKill Decision = "would_kill"
	Killed    Decision = "killed"
	Spared    Decision = "spared"
	Failed    Decision = "failed"
)

// Finding is one process, and what was decided about it.
type Finding struct {
	// Time and Mode are set by a sweep.
	Time time.Time `json:"time,omitzero"`
	Mode Mode      `json:"mode,omitempty"`

	PID      int      `json:"pid"`
	PPID     int      `json:"ppid"`
	UID      int      `json:"uid"`
	Tier     Tier     `json:"tier"`
	Evidence []string `json:"evidence"`
	// AgeSeconds includes time that the machine slept.
	AgeSeconds  int64    `json:"age_seconds"`
	MemoryBytes uint64   `json:"memory_bytes"`
	Ports       []uint32 `json:"ports"`
	// Command has its credentials masked.
	Command  string   `json:"command"`
	RunID    string   `json:"run_id"`
	Origin   *Origin  `json:"origin,omitempty"`
	Decision Decision `json:"decision"`
	// Reason says why it was spared, or why the kill failed.
	Reason string `json:"reason,omitempty"`
	// System marks a service or daemon, whose sparing is no news.
	System bool `json:"system,omitempty"`

	// root is the orphan that it descends from, or itself.
	root int
}

func (j Janitor) path(name string) string { return filepath.Join(j.Dir, name) }

func (j Janitor) open(name string, flag int) (*os.File, error) {
	if err := os.MkdirAll(j.Dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(j.path(name), flag|os.O_CREATE, 0o600)
}

// Report lists the killed processes for the gateway's log, as many as fit one message.
func Report(findings []Finding) *gwv1.ProcessesEnded {
	const maxListed = 1000
	report := &gwv1.ProcessesEnded{}
	for _, f := range findings {
		if f.Decision != Killed {
			continue
		}
		if report.Total++; report.Total <= maxListed {
			process := &gwv1.EndedProcess{Pid: uint32(f.PID), Command: []byte(f.Command), Ports: f.Ports, RunId: printable.UTF8([]byte(f.RunID))}
			report.Processes = append(report.Processes, process)
		}
	}
	return report
}
