package tunneladapter

import "strings"

// NamedDestination returns the host and port of an entry of the tunnel list, unless its host has a wildcard.
// The port may be "*".
func NamedDestination(entry string) (host, port string, named bool) {
	host, port, err := splitHost(strings.TrimSpace(entry), "*")
	return host, port, err == nil && !strings.Contains(host, "*")
}
