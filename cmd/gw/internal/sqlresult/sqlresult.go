// Package sqlresult reads the result of a streamed SQL statement, for gw sql and gw mcp.
package sqlresult

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	gwv1 "gw/proto/gw/v1"
)

// Output takes a statement's output, in the form that gwv1.SqlResult describes.
type Output struct {
	// Columns is called once, before any Row. A nil value is NULL.
	Columns func(names []string) error
	Row     func(values []*string) error
	// Copy gets the data of a COPY TO STDOUT.
	Copy io.Writer

	line             []byte
	inRows, inCopied bool
	width            int
	decoder          jsontext.Decoder
}

func (o *Output) Write(p []byte) (int, error) {
	rest := p
	for !o.inCopied {
		piece, after, whole := bytes.Cut(rest, []byte("\n"))
		if o.line, rest = append(o.line, piece...), after; !whole {
			return len(p), nil
		}
		if err := o.takeLine(); err != nil {
			return 0, err
		}
		o.line = o.line[:0]
	}
	_, err := o.Copy.Write(rest)
	return len(p), err
}

func (o *Output) takeLine() error {
	if o.inRows {
		return o.takeRow()
	}
	var head struct {
		Columns []string
		Copy    bool
	}
	err := json.Unmarshal(o.line, &head)
	if o.inRows, o.inCopied = !head.Copy, head.Copy; err != nil || head.Copy {
		return err
	}
	o.width = len(head.Columns)
	return o.Columns(head.Columns)
}

// takeRow reads tokens, since json.Unmarshal would take most of a long result's time.
func (o *Output) takeRow() error {
	o.decoder.Reset(bytes.NewBuffer(o.line))
	values, texts := make([]*string, o.width), make([]string, o.width)
	if open, err := o.decoder.ReadToken(); err != nil || open.Kind() != '[' {
		return errNoRow
	}
	for i := range values {
		switch value, _ := o.decoder.ReadToken(); value.Kind() {
		case '"':
			texts[i], values[i] = value.String(), &texts[i]
		case 'n':
		default:
			return errNoRow
		}
	}
	if o.decoder.PeekKind() != ']' {
		return errNoRow
	}
	return o.Row(values)
}

var errNoRow = errors.New("a line of the result is no row of its columns")

// Ending is all of a result but its columns and rows.
type Ending struct {
	ActionID   string    `json:"action_id"`
	CommandTag string    `json:"command_tag,omitempty"`
	RowCount   *uint64   `json:"row_count,omitempty"`
	Error      *Message  `json:"error,omitempty"`
	Notices    []Message `json:"notices,omitempty"`
}

// Message is an error or a notice of the server's.
type Message struct {
	Severity string `json:"severity"`
	SQLState string `json:"sqlstate"`
	Message  string `json:"message"`
	Detail   string `json:"detail,omitempty"`
	Hint     string `json:"hint,omitempty"`
	Position uint32 `json:"position,omitempty"`
}

// EndingOf reads a response, which may be nil.
func EndingOf(response *gwv1.ExecuteResponse) Ending {
	result := response.GetSql()
	if result == nil {
		return Ending{}
	}
	ending := Ending{ActionID: response.GetActionId(), CommandTag: result.GetCommandTag(), RowCount: result.RowCount}
	if failure := result.GetError(); failure != nil {
		ending.Error = new(messageOf(failure))
	}
	for _, notice := range result.GetNotices() {
		ending.Notices = append(ending.Notices, messageOf(notice))
	}
	return ending
}

func messageOf(m *gwv1.SqlMessage) Message {
	return Message{m.GetSeverity(), m.GetSqlstate(), m.GetMessage(), m.GetDetail(), m.GetHint(), m.GetPosition()}
}
