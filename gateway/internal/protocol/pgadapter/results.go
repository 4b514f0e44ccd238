package pgadapter

import (
	"bytes"
	"encoding/json"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgproto3"

	"gw/channels/pgchannel/pgwire"
	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
)

const (
	maxNotices = 100
	// maxText bounds each field of an error or a notice, in bytes, so that all of them fit the result.
	maxText = 2000
	// maxUnaryRows is what is left for rows, as protobuf. Each value takes up to valueOverhead there, and valueMemory when decoded.
	maxUnaryRows  = 3 << 20
	valueOverhead = 8
	valueMemory   = 96
)

// copyLine comes before the data of a COPY TO STDOUT.
const copyLine = `{"copy":true}` + "\n"

// results turns the server's messages into the API's output, which gateway.proto describes, and keeps the rest.
type results struct {
	out      io.Writer
	reserve  func(bytes int) error
	streamed bool

	result gwv1.SqlResult
	lines  bytes.Buffer
	row    pgproto3.DataRow
	// size is that of the rows so far.
	size int
}

// Write takes whole messages.
func (r *results) Write(messages []byte) (int, error) {
	r.lines.Reset()
	for rest := messages; len(rest) > 0; {
		var message pgwire.Message
		message, rest = pgwire.Cut(rest)
		if err := r.take(message); err != nil {
			return 0, err
		}
	}
	if _, err := r.lines.WriteTo(r.out); err != nil {
		return 0, err
	}
	return len(messages), nil
}

func (r *results) take(message pgwire.Message) (err error) {
	switch message.Type() {
	case 'T':
		return r.takeColumns(message)
	case 'D':
		return r.takeRow(message)
	case 'H':
		r.lines.WriteString(copyLine)
	case 'd':
		r.lines.Write(message.Body())
	case 'C':
		r.result.CommandTag = printable.UTF8(bytes.TrimSuffix(message.Body(), []byte{0}))
	case 'E':
		r.result.Error, err = sqlMessage(message)
	case 'N':
		if len(r.result.Notices) < maxNotices {
			notice, err := sqlMessage(message)
			r.result.Notices = append(r.result.Notices, notice)
			return err
		}
	}
	return err
}

func (r *results) takeColumns(message pgwire.Message) error {
	var described pgproto3.RowDescription
	if err := message.Decode(&described); err != nil {
		return err
	}
	names := make([]string, len(described.Fields))
	for i, field := range described.Fields {
		names[i] = printable.UTF8(field.Name)
		r.result.Columns = append(r.result.Columns, &gwv1.SqlColumn{Name: names[i], TypeOid: field.DataTypeOID})
	}
	encoder := json.NewEncoder(&r.lines)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(map[string][]string{"columns": names})
}

func (r *results) takeRow(message pgwire.Message) error {
	if err := message.Decode(&r.row); err != nil {
		return err
	}
	for _, value := range r.row.Values {
		r.size += len(value) + valueOverhead
	}
	// This comes first, so that a row that is too large is not encoded.
	if !r.streamed {
		if err := r.keepRow(); err != nil {
			return err
		}
	}
	line := append(r.lines.AvailableBuffer(), '[')
	for i, value := range r.row.Values {
		if i > 0 {
			line = append(line, ',')
		}
		if value == nil {
			line = append(line, "null"...)
			continue
		}
		quoted, notText := jsontext.AppendQuote(line, value)
		if notText != nil { // Mended as in a unary reply.
			quoted, _ = jsontext.AppendQuote(line, printable.UTF8(value))
		}
		line = quoted
	}
	r.lines.Write(append(line, "]\n"...))
	return nil
}

// keepRow adds the latest row to a unary result.
func (r *results) keepRow() error {
	if r.size > maxUnaryRows {
		return gwv1.Errorf(gwv1.Reason_REASON_RESPONSE_TOO_LARGE, "the rows do not fit the %d MiB of a unary reply; use LIMIT, or ExecuteStream", maxUnaryRows>>20)
	}
	count := len(r.row.Values)
	if err := r.reserve(valueMemory * (1 + count)); err != nil {
		return err
	}
	values, texts, row := make([]gwv1.SqlValue, count), make([]string, count), &gwv1.SqlRow{Values: make([]*gwv1.SqlValue, count)}
	for i, value := range r.row.Values {
		if row.Values[i] = &values[i]; value != nil {
			texts[i], values[i].Text = printable.UTF8(value), &texts[i]
		}
	}
	r.result.Rows = append(r.result.Rows, row)
	return nil
}

func sqlMessage(message pgwire.Message) (*gwv1.SqlMessage, error) {
	var fields pgproto3.ErrorResponse
	err := message.Decode(&fields)
	text := func(field string) string { return printable.Shorten(printable.UTF8([]byte(field)), maxText) }
	return &gwv1.SqlMessage{
		Severity: text(fields.SeverityUnlocalized), Sqlstate: text(fields.Code), Message: text(fields.Message), Detail: text(fields.Detail),
		Hint: text(fields.Hint), Position: uint32(fields.Position),
	}, err
}

// whole is the result, with the data of a COPY if that was not streamed.
func (r *results) whole(output []byte) *gwv1.SqlResult {
	if data, isCopy := bytes.CutPrefix(output, []byte(copyLine)); isCopy {
		r.result.CopyData = data
	}
	return &r.result
}
