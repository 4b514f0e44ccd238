package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// copier runs scp in a sealed run, and OpenSSH's own over a master connection. Both work in one folder.
type copier struct {
	*bench
	*host
	folder         string
	inRun, outside func(command string) error
}

func (b *bench) newCopier() copier {
	h := b.newHost()
	place := h.run.daemon.newWorkplace(0)
	c := copier{b, h, place.folder, b.typeInto(place.sealed("sh")), b.typeInto(b.command(nil, "sh"))}
	check(c.outside(fmt.Sprintf("cd %q", c.folder)))
	return c
}

// compare times a copy, and checks it against its source. A path on the host begins with "box:".
func (c copier) compare(what string, u unit, goal target, flags, from, to string) {
	local := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return path[len("box:"):]
	}
	d := c.run.daemon
	timed := func(server int, shell func(string) error, scp string) side {
		return func() sample {
			measured := c.once(server, func(int) error { return shell(fmt.Sprintf("%s -q %s %q %q", scp, flags, from, to)) })()
			output(c.command(nil, "diff", "-rq", local(from), local(to)))
			check(os.RemoveAll(local(to)))
			return measured
		}
	}
	sides := c.alternate(
		timed(d.pid, func(command string) error {
			d.admitted.Add(1)
			return c.inRun(command)
		}, "scp"),
		timed(c.masterPID, c.outside, fmt.Sprintf("scp -F %q", c.sshConfig)))
	c.report(compared(what, u, rate, sides[0], sides[1], goal))
}

func (c copier) bothWays(what, name string, u unit, goal target, flags string) {
	here, there := filepath.Join(c.folder, name), "box:"+filepath.Join(c.folder, name)
	c.compare("down"+what, u, goal, flags, there, here+".copy")
	c.compare("up"+what, u, goal, flags, here, there+".copy")
}

func scpRow(b *bench)       { b.copyLargeFile("") }
func legacySCPRow(b *bench) { b.copyLargeFile("-O") }

func (b *bench) copyLargeFile(flags string) {
	c, size := b.newCopier(), int64(b.scaled(bulkSize))
	file := must(os.Create(filepath.Join(c.folder, "data")))
	defer file.Close()
	must(io.CopyN(file, &cycle{block: uploadBlock()}, size))
	check(file.Sync())
	c.bothWays("", "data", throughput(size), atLeast(0.5), flags)

	d := c.run.daemon
	before := peakRSS(d.pid)
	check(file.Truncate(4 * size))
	for _, paths := range []string{"box:%[1]q %[1]q.copy", "%[1]q box:%[1]q.copy"} {
		d.admitted.Add(1)
		check(c.inRun("scp -q " + flags + " " + fmt.Sprintf(paths, file.Name())))
	}
	b.report(line{what: "peak RSS after 1 GiB each way, beside 256 MiB", unit: megabytes, gw: peakRSS(d.pid), baseline: before, target: flat})
}

func scpFilesRow(b *bench) {
	c := b.newCopier()
	// Each file waits for its record to be durable, so the figures depend on the disk, and have no target.
	plant := func(tree string, files int) (filesPerSecond unit) {
		for i := range files {
			writeFile(filepath.Join(c.folder, tree, fmt.Sprint(i/50), fmt.Sprint(i)), string(uploadBlock()[i:][:4<<10]))
		}
		return unit{" files/s", 1 / float64(files)}
	}
	filesPerSecond := plant("tree", b.scaled(200))
	c.bothWays("", "tree", filesPerSecond, target{}, "-r")
	c.bothWays(", with -O", "tree", filesPerSecond, target{}, "-rO")
	larger := filepath.Join(c.folder, "larger")
	c.compare("down, ten times as many", plant("larger", b.scaled(2000)), target{}, "-r", "box:"+larger, larger+".copy")
}
