package query

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"

	"gw/audit/internal/boltread"
	"gw/audit/internal/logfile"
)

// Export writes JSON Lines that can be verified without bbolt: each record's stored bytes, and after
// each file's records its signed head.
func (f *Files) Export(ctx context.Context, w io.Writer) error {
	out, step := bufio.NewWriterSize(w, 1<<16), f.meter(1)
	var line []byte
	export := func(f *logfile.File) error {
		err := f.View(func(t *boltread.Tree) error {
			return logfile.EachStored(t, f.First, f.Head.Records, func(seq uint64, stored []byte) error {
				line = base64.StdEncoding.AppendEncode(fmt.Appendf(line[:0], `{"seq":%d,"record":"`, seq), stored)
				if _, err := out.Write(append(line, "\"}\n"...)); err != nil {
					return err
				}
				step()
				return ctx.Err()
			})
		})
		if err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(map[string]string{"checkpoint": f.Head.Text})
	}
	if err := visitAll(f.files, export); err != nil {
		return err
	}
	return out.Flush()
}
