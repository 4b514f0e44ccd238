// Package fleettest runs a real etcd on loopback, for tests and the benchmark.
package fleettest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Member is one etcd process.
type Member struct {
	// Address is where it serves clients, and Data the folder that holds its state.
	Address, Data string
	args          []string
	process       *exec.Cmd
}

// Cluster is the members of one etcd.
type Cluster struct {
	Members []*Member
	// Client reaches them all, unless they need a certificate.
	Client *etcd.Client
}

// Start runs the etcd on PATH with its files in dir. With a Client, it has a leader when Start returns.
func Start(dir string, members int, scheme string, flags ...string) (c *Cluster, err error) {
	addresses, err := freeAddresses(2 * members)
	if err != nil {
		return nil, err
	}
	var peers []string
	for i, address := range addresses[members:] {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, address))
	}
	c = new(Cluster)
	for i, address := range addresses[:members] {
		name, peer, _ := strings.Cut(peers[i], "=")
		m := &Member{Address: address, Data: filepath.Join(dir, name)}
		m.args = append([]string{
			"--name", name, "--data-dir", m.Data, "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
			"--listen-client-urls", scheme + "://" + address, "--advertise-client-urls", scheme + "://" + address,
		}, flags...)
		c.Members, err = append(c.Members, m), errors.Join(err, m.Start())
	}
	if err == nil && scheme == "http" {
		c.Client, err = etcd.New(etcd.Config{Endpoints: addresses[:members], Logger: zap.NewNop()})
		if err == nil {
			_, err = c.Leader()
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// New is Start for a test, which it skips if there is no etcd, unless CI is set.
func New(t testing.TB, members int, scheme string, flags ...string) *Cluster {
	t.Helper()
	if _, err := exec.LookPath("etcd"); err != nil && os.Getenv("CI") == "" {
		t.Skip("etcd is not installed")
	}
	c, err := Start(t.TempDir(), members, scheme, flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Leader waits for a member to lead.
func (c *Cluster) Leader() (*Member, error) {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(20 * time.Millisecond) {
		for _, m := range c.Members {
			ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
			status, err := c.Client.Status(ctx, m.Address)
			cancel()
			if err == nil && status.Leader == status.Header.MemberId {
				return m, nil
			}
		}
	}
	return nil, errors.New("etcd elected no leader")
}

// Close kills the members.
func (c *Cluster) Close() {
	if c.Client != nil {
		c.Client.Close()
	}
	for _, m := range c.Members {
		m.Kill()
	}
}

// Start starts a member that is not running.
func (m *Member) Start() error {
	m.process = exec.Command("etcd", m.args...)
	m.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return m.process.Start()
}

// Kill ends the member as a crash would.
func (m *Member) Kill() {
	if m.process.Process != nil {
		_, _ = m.process.Process.Kill(), m.process.Wait()
	}
}

// Table is the [fleet] table of a node that reaches etcd at these addresses without TLS.
func Table(node string, addresses ...string) string {
	return fmt.Sprintf("[fleet]\nnode = %q\nendpoints = ['http://%s']\n", node, strings.Join(addresses, "', 'http://"))
}

// Addresses are the members' addresses for clients.
func (c *Cluster) Addresses() (addresses []string) {
	for _, m := range c.Members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// freeAddresses are on a loopback address of the cluster's own, so that nothing takes a stopped member's port.
func freeAddresses(count int) (addresses []string, _ error) {
	host := fmt.Sprintf("127.%d.%d.%d:0", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
	for range count {
		listener, err := net.Listen("tcp", host)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
