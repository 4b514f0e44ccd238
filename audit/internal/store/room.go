package store

const roomStep = 256 << 10

// room is the space that is set aside: the bytes from DB.used to allocated are zeros that the disk has accepted.
type room struct {
	allocated int64
	// short is true after the disk refused, until a whole step fits again.
	short bool
}

// Room returns how many bytes are set aside.
func (d *DB) Room() int64 { return d.allocated - d.used }

// MakeRoom has the disk set n more bytes aside. Writing zeros, unlike fallocate, also spares later
// commits from syncing the file's metadata.
func (d *DB) MakeRoom(n int64) error {
	d.allocated = max(d.allocated, d.used)
	if !d.short && d.allocated >= d.used+n {
		return nil
	}
	d.short = true
	zeros := make([]byte, 4096)
	for d.allocated < d.used+n+roomStep {
		if _, err := d.file.WriteAt(zeros, d.allocated); err != nil {
			return err
		}
		d.allocated += int64(len(zeros))
	}
	d.short = false
	return nil
}

// FreeRoom gives back what is set aside, if it can.
func (d *DB) FreeRoom() {
	_ = d.file.Truncate(d.used)
	d.allocated = d.used
}
