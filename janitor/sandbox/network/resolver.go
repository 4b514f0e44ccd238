package network

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"gw/janitor/handover"
	"gw/janitor/sandbox"
)

// ResolverFiles make a run ask the gateway about every name that does not belong to its own loopback.
// configured are the names of services and tunnels.
func ResolverFiles(configured []string) []sandbox.File {
	// No search list: the gateway applies the host's when it dials. The timeout outlasts its restart.
	resolvConf := fmt.Appendf(nil, "nameserver %s\nsearch .\noptions timeout:15\n", handover.Gateway4)
	hosts, _ := os.ReadFile("/etc/hosts")
	hostname, _ := os.Hostname()
	files := []sandbox.File{{Path: "/etc/resolv.conf", Content: resolvConf}, {Path: "/etc/hosts", Content: ownHosts(hosts, hostname, configured)}}
	if nsswitch, err := os.ReadFile("/etc/nsswitch.conf"); err == nil {
		files = append(files, sandbox.File{Path: "/etc/nsswitch.conf", Content: askOnlyDNS(nsswitch)})
	}
	return files
}

// ownHosts keeps the names that lead to loopback or nowhere, less the configured ones. A name that kept its real
// address would reach the gateway as that address.
func ownHosts(hosts []byte, hostname string, configured []string) []byte {
	kept := []byte("127.0.0.1 localhost\n::1 localhost\n")
	// The machine's own name often comes from a module of nsswitch, which the run does not ask.
	for line := range strings.Lines(string(hosts) + "\n127.0.0.1 " + hostname) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if address, _ := netip.ParseAddr(fields[0]); !address.IsLoopback() && !address.IsUnspecified() {
			continue
		}
		names := slices.DeleteFunc(fields[1:], func(name string) bool {
			name = strings.ToLower(strings.TrimSuffix(name, "."))
			return name == "localhost" || slices.Contains(configured, name)
		})
		if len(names) > 0 {
			kept = fmt.Appendf(kept, "%s %s\n", fields[0], strings.Join(names, " "))
		}
	}
	return kept
}

// askOnlyDNS takes out mDNS and systemd-resolved, which can end a lookup before DNS is asked.
func askOnlyDNS(nsswitch []byte) []byte {
	kept := []byte("hosts: files dns\n")
	for line := range bytes.Lines(nsswitch) {
		if database, _, _ := bytes.Cut(line, []byte(":")); string(bytes.TrimSpace(database)) != "hosts" {
			kept = append(kept, line...)
		}
	}
	return kept
}
