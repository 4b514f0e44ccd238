package sealed

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func newNames(t *testing.T) *names {
	file, err := os.Create(filepath.Join(t.TempDir(), "names"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return &names{file: file}
}

func query(t *testing.T, name string, kind dnsmessage.Type) []byte {
	packed, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func TestAnswers(t *testing.T) {
	table := newNames(t)
	longest := strings.Repeat(strings.Repeat("a", 49)+".", 5) + "org"
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		code dnsmessage.RCode
		// host is what the answer's address leads to.
		host string
	}{
		{"api.example.com.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "api.example.com"},
		{"API.Example.COM.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "api.example.com"},
		{"db.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "db"},
		{longest + ".", dnsmessage.TypeA, dnsmessage.RCodeSuccess, longest},
		{"api.example.com.", dnsmessage.TypeAAAA, dnsmessage.RCodeSuccess, ""},
		{"api.example.com.", dnsmessage.TypeTXT, dnsmessage.RCodeSuccess, ""},
		{"app.localhost.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "127.0.0.1"},
		{"localhost.", dnsmessage.TypeAAAA, dnsmessage.RCodeSuccess, "::1"},
		{"notlocalhost.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "notlocalhost"},
		{"nothing.invalid.", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
		{"1.2.0.192.in-addr.arpa.", dnsmessage.TypePTR, dnsmessage.RCodeNameError, ""},
		{"a:80/\x1b.example.", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
		{".", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(table.answer(query(t, c.name, c.kind))); err != nil {
			t.Fatalf("%q: %v", c.name, err)
		}
		host := ""
		for _, answer := range reply.Answers {
			switch body := answer.Body.(type) {
			case *dnsmessage.AResource:
				host += table.hostOf(netip.AddrFrom4(body.A))
			case *dnsmessage.AAAAResource:
				host += table.hostOf(netip.AddrFrom16(body.AAAA))
			}
		}
		// Some resolvers vary a name's case, and expect it back as they sent it.
		if reply.ID != 7 || reply.RCode != c.code || host != c.host || reply.Questions[0].Name.String() != c.name {
			t.Errorf("%v %q leads to %q: %v", c.kind, c.name, host, reply)
		}
	}
}

func TestADamagedQuestionGetsAWellFormedAnswerOrNone(t *testing.T) {
	table, random := newNames(t), rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		damaged := query(t, "api.example.com.", dnsmessage.TypeA)
		for range 1 + random.IntN(3) {
			damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		}
		damaged = damaged[:len(damaged)-random.IntN(2)*random.IntN(len(damaged))]
		var reply dnsmessage.Message
		if answer := table.answer(damaged); answer != nil && (reply.Unpack(answer) != nil || !reply.Response) {
			t.Fatalf("%x was answered with %x", damaged, answer)
		}
	}
}

func TestAddressesKeepTheirMeaningForTheNextGateway(t *testing.T) {
	first := newNames(t)
	addresses := map[string]netip.Addr{}
	for i := range 10_000 {
		name := fmt.Sprintf("host-%d.example", i)
		addresses[name], _ = first.addressOf(name)
	}
	next := &names{file: first.file}
	for name, address := range addresses {
		if again, err := next.addressOf(name); err != nil || again != address || next.hostOf(address) != name {
			t.Fatalf("%s was %s, which is now %s; it is now %s (%v)", name, address, next.hostOf(address), again, err)
		}
	}
}

func TestAFullTableTakesNewNamesAndGrowsNoFurther(t *testing.T) {
	table := newNames(t)
	const full = slotSize << 16
	if _, err := table.file.WriteString(strings.Repeat("\x03old"+strings.Repeat("\x00", slotSize-4), 1<<16)); err != nil {
		t.Fatal(err)
	}
	for i := range 100 {
		name := fmt.Sprintf("host-%d.example", i)
		if address, err := table.addressOf(name); err != nil || table.hostOf(address) != name {
			t.Fatalf("%s is %s, which leads to %s (%v)", name, address, table.hostOf(address), err)
		}
	}
	if info, err := table.file.Stat(); err != nil || info.Size() != full {
		t.Errorf("the table has %d bytes (%v)", info.Size(), err)
	}
}
