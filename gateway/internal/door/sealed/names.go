package sealed

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"os"
	"sync"
)

// names makes up an address in 198.19.0.0/16 for each name that a run asks about, so that a connection says
// which name it is for.
//
// It is a hash table in a file that the run's keeper holds, and the address's last two bytes are the slot.
// So addresses keep their meaning when the gateway restarts or crashes, and cost at most 16 MiB for a run.
type names struct {
	mu   sync.Mutex
	file *os.File
}

const (
	// A slot is a name's length, and the name.
	slotSize = 256
	// probes is how many slots a name may take. If all are in use, it displaces the name in the first.
	probes = 32
)

var madeUpPrefix = [2]byte{198, 19}

func (n *names) use(file *os.File) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.file = file
}

// addressOf takes a host name of at most 255 bytes.
func (n *names) addressOf(name string) (netip.Addr, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	first := uint16(crc32.ChecksumIEEE([]byte(name)))
	slot := first
	for i := range uint16(probes) {
		held := n.read(first + i)
		if held == name {
			return slotAddress(first + i), nil
		}
		if held == "" {
			slot = first + i
			break
		}
	}
	_, err := n.file.WriteAt(append([]byte{byte(len(name))}, name...), int64(slot)*slotSize)
	return slotAddress(slot), err
}

// hostOf returns the name that an address was made up for, or else the address.
func (n *names) hostOf(address netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if bytes := address.AsSlice(); address.Is4() && [2]byte(bytes) == madeUpPrefix {
		if name := n.read(binary.BigEndian.Uint16(bytes[2:])); name != "" {
			return name
		}
	}
	return address.String()
}

func (n *names) read(slot uint16) string {
	var entry [slotSize]byte
	_, _ = n.file.ReadAt(entry[:], int64(slot)*slotSize) // Past the file's end, slots are empty.
	return string(entry[1:][:entry[0]])
}

func slotAddress(slot uint16) netip.Addr {
	return netip.AddrFrom4([4]byte{madeUpPrefix[0], madeUpPrefix[1], byte(slot >> 8), byte(slot)})
}
