package audit

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"

	"gw/channels/textfile"
)

const checkpointTitle = "gw audit checkpoint v"

type hash = [sha256.Size]byte

// Checkpoint is a signed head of a log. Parsing one does not check its signature.
type Checkpoint struct {
	LogID string
	// Records is the sequence number of the last record that it covers.
	Records uint64
	Time    time.Time
	// Text is the signed note that holds the rest.
	Text string
	hash hash
}

func (c Checkpoint) body() string {
	return fmt.Sprintf("%s%d\n%s\n%d\n%s\n%s\n", checkpointTitle, formatVersion,
		c.LogID, c.Records, base64.StdEncoding.EncodeToString(c.hash[:]), c.Time.UTC().Format(time.RFC3339Nano))
}

func (c *Checkpoint) sign(signer note.Signer, now time.Time) error {
	c.Time = now
	text, err := note.Sign(&note.Note{Text: c.body()}, signer)
	c.Text = string(text)
	return err
}

// signer returns the key that signed the checkpoint, if it is among these.
func (c Checkpoint) signer(keys []Key) (Key, bool) {
	for _, key := range keys {
		if opened, err := note.Open([]byte(c.Text), note.VerifierList(key.verifier)); err == nil && opened.Text == c.body() {
			return key, true
		}
	}
	return Key{}, false
}

// ParseCheckpoint reads exactly one checkpoint, as Log.Checkpoint returns it.
func ParseCheckpoint(text string) (Checkpoint, error) {
	malformed := errors.New("the checkpoint is malformed")
	lines := strings.Split(text, "\n")
	if number, ok := strings.CutPrefix(lines[0], checkpointTitle); ok {
		if version, err := strconv.ParseUint(number, 10, 32); err == nil && version > formatVersion {
			return Checkpoint{}, newerFormat(uint32(version))
		}
	}
	if len(lines) < 8 {
		return Checkpoint{}, malformed
	}
	// A field that does not parse cannot print the same again.
	c := Checkpoint{LogID: lines[1], Text: text}
	c.Records, _ = strconv.ParseUint(lines[2], 10, 63)
	sum, _ := base64.StdEncoding.DecodeString(lines[3])
	copy(c.hash[:], sum)
	c.Time, _ = time.Parse(time.RFC3339Nano, lines[4])
	if !strings.HasPrefix(text, c.body()+"\n") {
		return Checkpoint{}, malformed
	}
	return c, nil
}

// ReadCheckpoints finds every checkpoint in a file: as printed, or as the member "checkpoint" in lines of JSON.
func ReadCheckpoints(path string) ([]Checkpoint, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the checkpoint: %w", err)
	}
	// Events and log lines quote callers' text, which must not pass for a checkpoint.
	member := regexp.MustCompile(`"checkpoint":\s*"[^"]*"`)
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if before, _, found := strings.Cut(line, checkpointTitle); found && strings.Contains(before, `"`) {
			lines[i] = strings.Join(member.FindAllString(line, -1), " ")
		}
	}
	text = strings.NewReplacer(`\n`, "\n", `\u002B`, "+", `\/`, "/", "\u00A0", " ").Replace(strings.Join(lines, "\n"))
	var found []Checkpoint
	for _, rest := range strings.Split(text, checkpointTitle)[1:] {
		// Seven words, and a dash that not every editor keeps.
		words := append(strings.Fields(rest), make([]string, 8)...)
		signature, _, _ := strings.Cut(words[7], `"`)
		c, err := ParseCheckpoint(checkpointTitle + strings.Join(words[:5], "\n") + "\n\n— " + words[6] + " " + signature + "\n")
		if err != nil {
			return nil, fmt.Errorf("%s, checkpoint %d: %w; it must be as `gw audit checkpoint` printed it", path, len(found)+1, err)
		}
		found = append(found, c)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no checkpoint; `gw audit checkpoint` prints one", path)
	}
	return found, nil
}

func readText(path string) (string, error) {
	text, err := os.ReadFile(path)
	return string(textfile.Decode(text)), err
}
