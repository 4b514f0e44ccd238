package pgadapter_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"gw/channels/pgchannel/pgtest"
	"gw/channels/redact"
	"gw/gateway/client"
	"gw/gateway/gwtest"
	"gw/gateway/gwtest/doortest"
	gwv1 "gw/proto/gw/v1"
)

var shared pgtest.Shared

func TestMain(m *testing.M) {
	defer shared.Close()
	m.Run()
}

const schema = `CREATE TABLE items (id serial PRIMARY KEY, name text); INSERT INTO items (name) VALUES ('nail'), (NULL)`

const profiles = `
[profile.default]
allow = ["db read"]
[profile.asks]
allow = ["db read"]
ask = ["db write"]
[profile.writes]
allow = ["db write"]
`

type fixture struct {
	*gwtest.Gateway
	t  *testing.T
	db *pgtest.Database
}

func start(t *testing.T, db *pgtest.Database) *fixture {
	t.Helper()
	options := gwtest.Options{Config: db.Service("db", "password") + profiles, Secrets: map[string]string{"password": db.Password}}
	return &fixture{doortest.Start(t, options), t, db}
}

func (f *fixture) newRun(profile string) *gwtest.Run {
	return f.NewRun(&gwv1.CreateRunRequest{Profile: profile})
}

func statement(text string, parameters ...*string) *gwv1.ExecuteRequest {
	sql := &gwv1.SqlStatement{Service: "db", Statement: text}
	for _, value := range parameters {
		sql.Parameters = append(sql.Parameters, &gwv1.SqlValue{Text: value})
	}
	return &gwv1.ExecuteRequest{Action: &gwv1.Action{Kind: &gwv1.Action_Sql{Sql: sql}}}
}

func (f *fixture) try(run *gwtest.Run, text string, parameters ...*string) (*gwv1.SqlResult, error) {
	response, err := run.Execute(f.t.Context(), statement(text, parameters...))
	return response.GetSql(), err
}

func TestExecute(t *testing.T) {
	t.Parallel()
	f := start(t, shared.Server(t).NewDatabase(t, schema))
	run := f.newRun("default")

	got, err := f.try(run, "SELECT id, name, $1::text AS given, $2::text FROM items WHERE name IS DISTINCT FROM 'private' ORDER BY id;", new(""), nil)
	row := func(values ...*string) *gwv1.SqlRow {
		return &gwv1.SqlRow{Values: statement("", values...).GetAction().GetSql().GetParameters()}
	}
	want := &gwv1.SqlResult{
		Columns:    []*gwv1.SqlColumn{{Name: "id", TypeOid: 23}, {Name: "name", TypeOid: 25}, {Name: "given", TypeOid: 25}, {Name: "text", TypeOid: 25}},
		Rows:       []*gwv1.SqlRow{row(new("1"), new("nail"), new(""), nil), row(new("2"), nil, new(""), nil)},
		CommandTag: "SELECT 2", RowCount: new(uint64(2)),
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	logged := doortest.Last(t, f.Gateway, run.ID)
	if !strings.HasSuffix(logged.GetTarget(), "FROM '?' ORDER BY id") || logged.GetSql().GetCommand() != "SELECT" || logged.GetSql().GetRows() != 2 || logged.GetRule() != "db read" {
		t.Errorf("logged %v", logged)
	}

	got, err = f.try(run, "  SELECT 'private'::int")
	if failure := got.GetError(); err != nil || failure.GetSqlstate() != "22P02" || failure.GetPosition() != 10 {
		t.Errorf("got %v, %v", got, err)
	}
	if logged := doortest.Last(t, f.Gateway, run.ID); logged.GetSql().GetSqlstate() != "22P02" || strings.Contains(logged.String(), "private") {
		t.Errorf("logged %v", logged)
	}

	got, err = f.try(run, "SELECT $1::text || $2", new(f.db.Password[:1]), new(f.db.Password[1:]))
	if diff := cmp.Diff([]*gwv1.SqlRow{row(new(redact.Marker))}, got.GetRows(), protocmp.Transform()); err != nil || diff != "" {
		t.Error(err, diff)
	}

	for _, text := range []string{"", "-- nothing", "SELECT 1; SELECT 2", "BEGIN", "SELECT '\x00'", "SELECT " + strings.Repeat("1,", 1<<19) + "1"} {
		_, err := f.try(run, text)
		doortest.WantReason(t, err, gwv1.Reason_REASON_INVALID_ACTION)
	}
	_, err = f.try(run, "SELECT 1 FROM generate_series(1, 1000000)")
	doortest.WantReason(t, err, gwv1.Reason_REASON_RESPONSE_TOO_LARGE)
}

func TestStreams(t *testing.T) {
	t.Parallel()
	f := start(t, shared.Server(t).NewDatabase(t, schema))
	run := f.newRun("writes")
	for _, c := range []struct{ text, input, output, tag string }{
		{"COPY items FROM STDIN", "7\t<bolt>\n", "", "COPY 1"},
		{"SELECT id, name FROM items WHERE id > 1", "", "{\"columns\":[\"id\",\"name\"]}\n[\"2\",null]\n[\"7\",\"<bolt>\"]\n", "SELECT 2"},
		{`SELECT E'"\\\né\x01' AS a`, "", `{"columns":["a"]}` + "\n" + `["\"\\\né\u0001"]` + "\n", "SELECT 1"},
		{"SELECT", "", "{\"columns\":[]}\n[]\n", "SELECT 1"},
		{"COPY (SELECT 1, 2) TO STDOUT", "", "{\"copy\":true}\n1\t2\n", "COPY 1"},
		{"VACUUM items", "", "", "VACUUM"},
	} {
		var output bytes.Buffer
		response, err := run.Stream(t.Context(), statement(c.text), client.Streams{Input: strings.NewReader(c.input), Output: &output})
		if err != nil || output.String() != c.output || response.GetSql().GetCommandTag() != c.tag {
			t.Errorf("%s: got %q, %v, %v", c.text, &output, response, err)
		}
	}
}

func TestQuestion(t *testing.T) {
	t.Parallel()
	f := start(t, shared.Server(t).NewDatabase(t, schema))
	run := f.newRun("asks")
	const text = "UPDATE items SET name = 'screw' WHERE id = $1"
	for _, approve := range []bool{false, true} {
		done := doortest.Background(func() error {
			_, err := f.try(run, text, new("1"))
			return err
		})
		question := f.Question()
		facts := fmt.Sprint(question.GetFacts())
		if question.GetTarget() != text || !strings.Contains(facts, "'1'") || !strings.Contains(facts, "committed at once") || question.GetWiderRules() != nil || question.GetOffersAlways() {
			t.Errorf("asked %v", question)
		}
		f.Answer(question, approve)
		err, name := <-done, f.db.Query(t, "SELECT name FROM items WHERE id = 1")
		if !approve {
			doortest.WantReason(t, err, gwv1.Reason_REASON_APPROVAL_DENIED)
		}
		if approve && err != nil || approve != (name == "screw") {
			t.Errorf("approved: %t; got %v, and the name is %s", approve, err, name)
		}
	}
	if log := fmt.Sprint(f.Actions(run.ID)); strings.Contains(log, "screw") || !strings.Contains(log, "steps:") {
		t.Errorf("logged %s", log)
	}
}

func TestPowerfulRolesAreNotTrustedToRead(t *testing.T) {
	t.Parallel()
	server := shared.Server(t)
	db := server.NewDatabase(t, schema)
	f := start(t, db)
	reader, writer := f.newRun("default"), f.newRun("writes")
	for _, c := range []struct{ grant, revoke, named string }{
		{"ALTER ROLE % SUPERUSER", "ALTER ROLE % NOSUPERUSER", "is a superuser"},
		{"ALTER ROLE % REPLICATION", "ALTER ROLE % NOREPLICATION", "replication slots"},
		{"ALTER ROLE % NOINHERIT; GRANT postgres TO %", "REVOKE postgres FROM %", "is a superuser"},
		{"GRANT pg_execute_server_program TO %", "REVOKE pg_execute_server_program FROM %", "CREATE ROLE agent"},
		{"GRANT pg_write_server_files TO %", "REVOKE pg_write_server_files FROM %", "pg_write_server_files"},
		{"GRANT EXECUTE ON FUNCTION lo_export TO %", "REVOKE EXECUTE ON FUNCTION lo_export FROM %", "lo_export"},
		{"CREATE EXTENSION dblink", "DROP EXTENSION dblink", "Revoke EXECUTE on dblink"},
	} {
		db.AsAdmin().Query(t, strings.ReplaceAll(c.grant, "%", db.User))
		_, err := f.try(reader, "SELECT 1")
		if refusal := doortest.WantReason(t, err, gwv1.Reason_REASON_POLICY_DENIED); refusal.Sent || !strings.Contains(refusal.Message, c.named) {
			t.Errorf("%s: got %v", c.grant, refusal)
		}
		if _, err := f.try(writer, "SELECT 1"); err != nil {
			t.Errorf("%s: with write allowed, got %v", c.grant, err)
		}
		db.AsAdmin().Query(t, strings.ReplaceAll(c.revoke, "%", db.User))
	}
	if _, err := f.try(reader, "SELECT 1"); err != nil {
		t.Error(err)
	}
}
