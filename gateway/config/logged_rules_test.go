package config_test

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestACredentialInARuleIsHidden(t *testing.T) {
	const services = `
[http.api]
url = "https://api.example"
secret = "token"
[ssh.build]
address = "build.example"
user = "deploy"
secret = "key"
host_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
[profile.default]
`
	// Each <…> is hidden for its place, and each {…} for its look.
	for _, marked := range []string{
		"api POST /services/T0001/B0002/<lowercaseonly>",
		"api POST /bot12345:<AAbbccdd-eeff>/sendMessage",
		"api GET /hooks/{ghp_Zq8vT3mK1xWb7Rj4Ln0cYe6HsD2fGa9uPi5o}/*",
		"build deploy --id={9fQ2xLm7Zr4Vb8Nc1Kd5Hs3W}",
		"build deploy --password <hunter2> prod",
		"build deploy --api-key=<0123456789abcdef0123456789abcdef>",
		"build deploy --password '<two words>'",
		"build deploy --db-pass <pw>",
		"build env PGPASSWORD=<hunter2> psql",
		"build psql postgres://app:<hunter2>@db/app",
		"build mysql -u app -p<hunter2> app",
		"build curl -u me:<hunter2> https://a.example",
		`build curl -H "Authorization: Bearer <hunter2>" https://a.example`,
		"build curl -H 'X-Api-Key: <hunter2>' https://a.example",
		"api GET /pages/6ba7b810-9dad-11d1-80b4-00c04fd430c8",
		"api POST /oauth/token",
		"build git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
		"build deploy --token * --password-stdin --secret --verbose",
		"build kubectl get secret production",
		"build pg_dump --no-password production",
		"build ansible-playbook --ask-vault-pass site.yml",
		"build mkdir -p /srv/releases",
	} {
		rule := strings.NewReplacer("<", "", ">", "", "{", "", "}", "").Replace(marked)
		want := regexp.MustCompile(`<.*?>`).ReplaceAllString(marked, "[hidden]")
		want = regexp.MustCompile(`{.*?}`).ReplaceAllStringFunc(want, func(word string) string {
			sum := sha256.Sum256([]byte(strings.Trim(word, "{}")))
			return fmt.Sprintf("[hidden:%x]", sum[:4])
		})
		c := load(t, save(t, fmt.Sprintf("%sallow = [%q]\n", services, rule)))
		same(t, string(c.Text), fmt.Sprintf("%sallow = [%q]\n", services, want))
		same(t, c.RuleCredentials().Replace(rule), want)
		same(t, c.RuleCredentials().Replace("other --password chosen-by-a-run"), "other --password chosen-by-a-run")
	}
}
