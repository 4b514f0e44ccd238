package sqlresult

import (
	"reflect"
	"slices"
	"testing"
)

func read(text string, piece int) (rows [][]*string, err error) {
	output := Output{Columns: func([]string) error { return nil }, Row: func(values []*string) error {
		rows = append(rows, values)
		return nil
	}}
	for p := range slices.Chunk([]byte(`{"columns":["a","b"]}`+"\n"+text+"\n"), piece) {
		if _, err := output.Write(p); err != nil {
			return rows, err
		}
	}
	return rows, nil
}

func TestRowsInAnyPieces(t *testing.T) {
	want := [][]*string{{new("é\n\"\x01"), nil}, {new(""), new("null")}}
	for _, piece := range []int{1, 7, 100} {
		if got, err := read(`["é\n\"\u0001",null]`+"\n"+`["","null"]`, piece); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("in pieces of %d: got %v, %v", piece, got, err)
		}
	}
}

func TestALineThatIsNoRowFails(t *testing.T) {
	for _, line := range []string{"", `{"a":"b"}`, `["a"]`, `["a","b","c"]`, `["a",1]`, `["a","b"`, `["a","b`} {
		if got, err := read(line, 100); err == nil {
			t.Errorf("%s: got %v", line, got)
		}
	}
}
