package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"

	"github.com/jackc/pgx/v5/pgconn"

	"gw/channels/pgchannel/pgtest"
	gwv1 "gw/proto/gw/v1"
)

// orders is a table whose rows have five columns, and about 100 bytes as text.
const orders = `CREATE TABLE orders (id int PRIMARY KEY, customer text, placed timestamptz, total numeric, note text);
INSERT INTO orders SELECT i, md5(i::text), now() - i * interval '1 minute', i %% 9973 / 100.0,
	CASE WHEN i %% 4 > 0 THEN 'Leave it with a neighbour at no. ' || i %% 97 END FROM generate_series(1, %d) i;
ANALYZE orders`

// sqlRow has one caller under `read`. Such a statement has a session of its own, so each baseline logs in too.
func sqlRow(b *bench) {
	sizes := []int{b.scaled(100), b.scaled(1000), b.scaled(10_000)}
	db, d := b.newDatabase(fmt.Sprintf(orders, sizes[2]), "[profile.default]\nallow = ['db read']\n")
	r := d.newRun()
	tools := r.startMCP()
	for _, count := range sizes {
		query := fmt.Sprintf("SELECT * FROM orders ORDER BY id LIMIT %d", count)
		counted := func(server int, rows func() (int, error)) side {
			return b.lone(server, func(int) error {
				got, err := rows()
				return cmp.Or(err, expect("the number of rows", got, count))
			})
		}
		printed := func(server, headings int, command func() *exec.Cmd) side {
			return counted(server, func() (int, error) {
				cmd := command()
				text, err := cmd.Output()
				return bytes.Count(text, []byte("\n")) - headings, explained(cmd, err)
			})
		}
		sides := b.alternate(
			printed(d.pid, 1, func() *exec.Cmd { return r.command(1, b.gw, "sql", "db", query) }),
			printed(0, 4, func() *exec.Cmd { return b.command(nil, pgtest.Program("psql"), db.URL(), "-c", query) }),
			counted(d.pid, func() (int, error) {
				d.admitted.Add(1)
				reply, err := r.Execute(b.ctx, &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Sql{Sql: &gwv1.SqlStatement{Service: "db", Statement: query}}}})
				return len(reply.GetSql().GetRows()), err
			}),
			counted(tools.pid, func() (int, error) {
				var reply struct {
					Count int `json:"row_count"`
				}
				err := tools.call("sql_statement", map[string]string{"service": "db", "statement": query}, &reply)
				return reply.Count, err
			}),
			counted(0, func() (int, error) {
				conn, err := pgconn.Connect(b.ctx, db.URL())
				if err != nil {
					return 0, err
				}
				defer conn.Close(b.ctx)
				result := conn.ExecParams(b.ctx, query, nil, nil, nil, nil).Read()
				return len(result.Rows), result.Err
			}))
		b.report(compared(fmt.Sprintf("%d rows: `gw sql`, beside psql", count), milliseconds, latency, sides[0], sides[1], target{}))
		b.report(compared("Execute, beside a direct connection", milliseconds, latency, sides[2], sides[4], target{}))
		b.report(compared("`gw mcp`, beside the same", milliseconds, latency, sides[3], sides[4], target{}))
	}
}
