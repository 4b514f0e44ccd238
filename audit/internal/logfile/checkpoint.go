package logfile

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
)

const (
	// CheckpointTitle begins a checkpoint. Its version follows.
	CheckpointTitle = "gw audit checkpoint v"
	// checkpointVersion is the same in formats 1 and 2.
	checkpointVersion = 1
)

// Checkpoint is a signed head of a log. Parsing one does not check its signature.
type Checkpoint struct {
	LogID string
	// Records is the sequence number of the last record that it covers.
	Records uint64
	Time    time.Time
	// Text is the signed note that holds the rest.
	Text string
	// Hash is that of the last record.
	Hash [sha256.Size]byte
}

// Body is the text that is signed.
func (c Checkpoint) Body() string {
	return fmt.Sprintf("%s%d\n%s\n%d\n%s\n%s\n", CheckpointTitle, checkpointVersion,
		c.LogID, c.Records, base64.StdEncoding.EncodeToString(c.Hash[:]), c.Time.UTC().Format(time.RFC3339Nano))
}

// Sign sets the time and the text.
func (c *Checkpoint) Sign(signer note.Signer, now time.Time) error {
	c.Time = now
	text, err := note.Sign(&note.Note{Text: c.Body()}, signer)
	c.Text = string(text)
	return err
}

// ParseCheckpoint reads exactly one checkpoint, as Log.Checkpoint returns it.
func ParseCheckpoint(text string) (Checkpoint, error) {
	malformed := errors.New("the checkpoint is malformed")
	lines := strings.Split(text, "\n")
	if number, ok := strings.CutPrefix(lines[0], CheckpointTitle); ok {
		if version, err := strconv.ParseUint(number, 10, 32); err == nil && version > checkpointVersion {
			return Checkpoint{}, fmt.Errorf("the checkpoint has version %d: %w", version, ErrNewerFormat)
		}
	}
	if len(lines) < 8 {
		return Checkpoint{}, malformed
	}
	// A field that does not parse cannot print the same again.
	c := Checkpoint{LogID: lines[1], Text: text}
	c.Records, _ = strconv.ParseUint(lines[2], 10, 63)
	sum, _ := base64.StdEncoding.DecodeString(lines[3])
	copy(c.Hash[:], sum)
	c.Time, _ = time.Parse(time.RFC3339Nano, lines[4])
	if !strings.HasPrefix(text, c.Body()+"\n") {
		return Checkpoint{}, malformed
	}
	return c, nil
}

// EmptyHead is the text of an unsigned checkpoint that names a log and covers no record.
func EmptyHead(logID string) string { return Checkpoint{LogID: logID}.Body() + "\n—\n" }
