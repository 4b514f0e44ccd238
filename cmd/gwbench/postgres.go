package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"gw/channels/pgchannel/pgtest"
)

const (
	pgbouncer = "/usr/sbin/pgbouncer"
	pgClients = 64
	// statementsASecond is about what each of them gets done.
	statementsASecond = 200
)

// newDatabase starts PostgreSQL, and a gateway whose profile has the given lists for it. Neither gw nor PgBouncer uses TLS.
func (b *bench) newDatabase(schema, rules string) (*pgtest.Database, *daemon) {
	server := must(pgtest.Start("max_connections=200"))
	b.cleanup(server.Close)
	db := must(server.Create(schema))
	table := fmt.Sprintf("[postgres.db]\naddress = %q\nuser = %q\ndatabase = %q\nsecret = 'password'\n", server.Address, db.User, db.Name)
	d := b.newDaemon("", table+rules).start()
	d.setSecret("password", []byte(db.Password))
	return db, d
}

// startBouncer returns PgBouncer's process, and the folder of its socket.
func (b *bench) startBouncer(db *pgtest.Database) (pid int, folder string) {
	server := db.Server
	host, port, _ := net.SplitHostPort(server.Address)
	check(server.WriteFile("pgbouncer.ini", fmt.Appendf(nil, "[databases]\n%s = host=%s port=%s user=%s password=%s\n"+
		"[pgbouncer]\nunix_socket_dir = %s\nlisten_port = 5432\nauth_type = any\ndefault_pool_size = %d\nserver_tls_sslmode = disable\n",
		db.Name, host, port, db.User, db.Password, server.Dir, pgClients+1)))
	process := server.Command(pgbouncer, "--quiet", "pgbouncer.ini")
	check(process.Start())
	b.cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	b.await("PgBouncer's socket", func() bool {
		_, err := os.Stat(filepath.Join(server.Dir, ".s.PGSQL.5432"))
		return err == nil
	})
	return process.Process.Pid, server.Dir
}

var pgbenchFigures = regexp.MustCompile(`(?s)actually processed: (\d+).*tps = ([\d.]+)`)

func postgresRow(b *bench) {
	db, d := b.newDatabase("", "[profile.default]\nallow = ['db read']\n[profile.writes]\nallow = ['db write']\n")
	output(b.command(nil, pgtest.Program("pgbench"), "--initialize", db.URL()))
	bouncer, folder := b.startBouncer(db)
	clients := max(2, b.scaled(pgClients))
	// A round is a number of statements, since pgbench's time limit would include its connecting.
	each := 1 + int(statementsASecond*b.roundLength().Seconds())
	pgbench := func(script ...string) []string {
		return append([]string{pgtest.Program("pgbench"), "-n", "-c", strconv.Itoa(clients), "-t", strconv.Itoa(each)}, script...)
	}
	measure := func(server int, cmd *exec.Cmd) (sample, uint64) {
		serverBefore, loadBefore := cpuTime(server), ownCPUTime()
		figures := pgbenchFigures.FindStringSubmatch(string(output(cmd)))
		count := must(strconv.ParseFloat(figures[1], 64))
		return sample{rate: must(strconv.ParseFloat(figures[2], 64)), server: (cpuTime(server) - serverBefore) / count, load: (ownCPUTime() - loadBefore) / count}, uint64(count)
	}
	through := func(profile string, own int, args []string) side {
		r := d.openRunBy(d.Client, profile)
		b.cleanup(func() { r.Close() })
		return func() sample {
			// Each connection is an action, and so is what pgbench does on its own first.
			measured, count := measure(d.pid, r.command(uint64(clients+own), args...))
			d.admitted.Add(count)
			return measured
		}
	}
	bounced := func(args []string) side {
		return func() sample {
			measured, _ := measure(bouncer, b.command([]string{"PGHOST=" + folder, "PGUSER=" + db.User, "PGDATABASE=" + db.Name}, args...))
			return measured
		}
	}
	script := filepath.Join(b.folder(), "ten.sql")
	writeFile(script, "\\set first random(1, 99990)\nSELECT * FROM pgbench_accounts WHERE aid BETWEEN :first AND :first + 9;\n")
	one, ten := pgbench("-S"), pgbench("-f", script)
	sides := b.alternate(through("default", 3, one), through("writes", 3, one), bounced(one), through("default", 1, ten), bounced(ten))
	b.report(compared("with only `read`", perSecond, rate, sides[0], sides[2], atLeast(0.5)))
	b.report(compared("with `write`", perSecond, rate, sides[1], sides[2], atLeast(0.5)))
	b.report(compared("ten whole rows, with only `read`", perSecond, rate, sides[3], sides[4], atLeast(0.5)))
}

// copyLine is a row of a COPY, of 1 KiB.
var copyLine = strings.Repeat("0123456789abcdef", 64)[1:] + "\n"

type copyRows struct{ at int }

func (r *copyRows) Read(p []byte) (int, error) {
	n := copy(p, copyLine[r.at:])
	r.at = (r.at + n) % len(copyLine)
	return n, nil
}

func postgresCopyRow(b *bench) {
	db, d := b.newDatabase("CREATE TABLE lines (line text)", "[profile.default]\nallow = ['db write']\n")
	d.storeSecrets(26)
	r, psql := d.newRun(), pgtest.Program("psql")
	through := func(args ...string) *exec.Cmd { return r.command(2, append([]string{psql, "-q"}, args...)...) }
	direct := func(args ...string) *exec.Cmd {
		return b.command(nil, append([]string{psql, "-q", db.URL()}, args...)...)
	}
	down := func(client func(...string) *exec.Cmd, size int64) call {
		return prints(size, func() *exec.Cmd {
			return client("-c", fmt.Sprintf("COPY (SELECT '%s' FROM generate_series(1, %d)) TO STDOUT", strings.TrimSpace(copyLine), size>>10))
		})
	}
	up := func(client func(...string) *exec.Cmd, size int64) call {
		return prints(0, func() *exec.Cmd {
			cmd := client("-c", "COPY lines FROM STDIN WHERE line = ''") // It keeps no row, so the disk plays no part.
			cmd.Stdin = io.LimitReader(&copyRows{}, size)
			return cmd
		})
	}
	size := int64(max(1, b.scaled(64<<10))) << 10
	sides := b.alternate(b.once(d.pid, down(through, size)), b.once(0, down(direct, size)), b.once(d.pid, up(through, size)), b.once(0, up(direct, size)))
	b.report(compared("down", throughput(size), rate, sides[0], sides[1], target{}))
	b.report(compared("up", throughput(size), rate, sides[2], sides[3], target{}))

	before := peakRSS(d.pid)
	check(down(through, 16*size)(0))
	check(up(through, 16*size)(0))
	b.report(line{what: "peak RSS after 1 GiB each way, beside 64 MiB", unit: megabytes, gw: peakRSS(d.pid), baseline: before, target: flat})
}
