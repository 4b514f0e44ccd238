package gitconfig

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// listed is what `git config --list -z` prints for the entries, with the white space on which versions differ made alike.
func listed(entries []Entry) (list string) {
	for _, entry := range entries {
		list += entry.Key
		if !entry.Bare {
			list += "\n" + entry.Value
		}
		list += "\x00"
	}
	return spaces.Replace(list)
}

var spaces = strings.NewReplacer("\t", " ", "\r", " ")

func TestParseAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	pieces := []string{
		"\n", "\n", "\r\n", "\r", " ", "\t", "\v", "#", ";", `"`, `""`, `\`, "\\\n", "\\\r\n", `\n`, `\"`, `\\`, "=", "[", "]", ".", "é", "\xff",
		"[Core]", "[a.B]", `[a "B.c"]`, `[a ""]`, `[a  "x\"\y"]`, `[a "`, `"]`, "\nKey", "\nk-2 = ", "\nk=v", "\n\tk = two words", "v", "2",
	}
	random, file, accepted := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "config"), 0
	for range 600 {
		text := []string{"[s]\n", "\ufeff[s]", "[s]k = "}[random.IntN(3)]
		for range random.IntN(7) {
			text += pieces[random.IntN(len(pieces))]
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		want, refusal := exec.Command("git", "config", "--list", "-z", "--file", file).Output()
		entries, err := Parse([]byte(text))
		if (err == nil) != (refusal == nil) || err == nil && listed(entries) != spaces.Replace(string(want)) {
			t.Fatalf("%q: got %q, %v; git has %q, %v", text, listed(entries), err, want, refusal)
		}
		if err != nil || len(entries) == 0 {
			continue
		}
		accepted++
		first := entries[0]
		if again, err := Parse([]byte(first.Text())); err != nil || len(again) != 1 || again[0].Setting != first.Setting {
			t.Fatalf("%q is read back as %v, %v", first.Text(), again, err)
		}
		without := text[:first.Start] + strings.Repeat(" ", first.End-first.Start) + text[first.End:]
		if rest, err := Parse([]byte(without)); err != nil || listed(rest) != listed(entries[1:]) {
			t.Fatalf("%q without its first entry is read as %q, %v", text, listed(rest), err)
		}
	}
	if accepted < 100 {
		t.Fatalf("only %d texts had entries", accepted)
	}
}

func TestParseRefusesWhatIsAmbiguous(t *testing.T) {
	for _, text := range []string{"[user]\nname = a\x00b", "\nname = a", "\n[.a]\nb = c", "\n[ \"a\"]\nb = c"} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
