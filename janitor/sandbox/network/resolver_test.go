package network

import "testing"

func TestARunsHostsFileKeepsOnlyWhatStaysOnItsLoopback(t *testing.T) {
	const hosts = "# The machine's own\r\n127.0.0.1\tlocalhost app.test API.test. # both local\r\n192.0.2.7 intranet\n0.0.0.0 ads.example\n" +
		"::1 ip6-localhost\n127.0.0.1 db.test\nnonsense here\n127.0.0.1"
	const want = "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 app.test\n0.0.0.0 ads.example\n::1 ip6-localhost\n127.0.0.1 laptop\n"
	if got := string(ownHosts([]byte(hosts), "laptop", []string{"api.test", "db.test"})); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestOnlyTheHostsLineOfNsswitchChanges(t *testing.T) {
	const given = "passwd: files sss\n hosts : files mdns4_minimal [NOTFOUND=return] resolve [!UNAVAIL=return] dns\n# hosts: old\n"
	if got := string(askOnlyDNS([]byte(given))); got != "hosts: files dns\npasswd: files sss\n# hosts: old\n" {
		t.Errorf("got:\n%s", got)
	}
}
