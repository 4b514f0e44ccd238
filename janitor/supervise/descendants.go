package supervise

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gw/janitor/proc"
	gwv1 "gw/proto/gw/v1"
)

const (
	// grace is the time between TERM and KILL.
	grace = 2 * time.Second
	// killTimeout is how long processes may outlast KILL before they are given up.
	killTimeout  = 10 * time.Second
	maxDescribed = 100
)

func (k *keeper) endDescendants() {
	if !k.reap() {
		return
	}
	ended := proc.Describe(descendants())
	slices.SortStableFunc(ended, func(a, b *gwv1.EndedProcess) int { return cmp.Compare(len(b.GetPorts()), len(a.GetPorts())) })
	k.result.Ended, k.result.Total = ended[:min(len(ended), maxDescribed)], len(ended)

	// A stopped process acts on TERM only once it is continued.
	k.signalAll(unix.SIGTERM, unix.SIGCONT)
	if k.childlessWithin(grace) {
		return
	}
	// A process may fork between being listed and being killed.
	for start, wait := time.Now(), tick; time.Since(start) < killTimeout; wait = min(2*wait, time.Second) {
		k.signalAll(unix.SIGKILL)
		if k.childlessWithin(wait) {
			return
		}
	}
	// A child is left, even if /proc hides it, as hidepid does with one that sudo started.
	k.result.Survivors = max(1, len(descendants()))
	k.result.Total = max(k.result.Total, k.result.Survivors)
}

func (k *keeper) childlessWithin(limit time.Duration) bool {
	timeout := time.After(limit)
	for k.reap() {
		select {
		case <-k.childChanged:
		case <-timeout:
			return false
		}
	}
	return true
}

func (k *keeper) signalAll(signals ...syscall.Signal) {
	if k.job.Confined && os.Getpid() == 1 {
		for _, sig := range signals {
			_ = unix.Kill(-1, sig)
		}
		return
	}
	for _, listed := range descendants() {
		signalDescendant(listed, signals...)
	}
}

func signalDescendant(listed proc.Process, signals ...syscall.Signal) {
	handle, err := proc.Open(listed.PID)
	if err != nil {
		return
	}
	defer handle.Close()
	// Whoever has the PID now is ours only if it began when the listed one did, under one of ours.
	now, err := proc.Read(listed.PID)
	if err == nil && now.Started == listed.Started && (now.PPID == listed.PPID || now.PPID == os.Getpid()) {
		for _, sig := range signals {
			_ = handle.Signal(sig)
		}
	}
}

// listedPID is this process's number in /proc, which for a confined keeper is still the caller's /proc.
func listedPID() int {
	link, _ := os.Readlink("/proc/self")
	pid, _ := strconv.Atoi(link)
	return pid
}

// descendants lists the living processes below this one, parents first.
func descendants() []proc.Process {
	self := listedPID()
	all, err := proc.List()
	if err != nil || self == 0 {
		return nil
	}
	children := map[int][]proc.Process{}
	for _, p := range all {
		children[p.PPID] = append(children[p.PPID], p)
	}
	found := children[self]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return slices.DeleteFunc(found, func(p proc.Process) bool { return p.Zombie })
}
