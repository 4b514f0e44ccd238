package textfile

import (
	"crypto/sha256"
	"os"

	"golang.org/x/sys/unix"
)

// Stamp identifies the state of a file. A configuration holds one for each file that it names, so that
// it differs from its earlier self once a file has changed.
type Stamp struct {
	digest [sha256.Size]byte
	// These show a file that was changed and then changed back, and may have been used in between.
	inode   uint64
	changed unix.Timespec
}

// StampOf returns the zero Stamp for a file that cannot be read.
func StampOf(path string) Stamp {
	var stat unix.Stat_t
	content, err := os.ReadFile(path)
	if err != nil || unix.Stat(path, &stat) != nil {
		return Stamp{}
	}
	return Stamp{sha256.Sum256(content), stat.Ino, stat.Ctim}
}
