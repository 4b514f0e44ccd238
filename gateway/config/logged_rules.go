package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gw/gateway/internal/naming"
)

const (
	credentialName  = `(?i:[\w-]*(?:password|passwd|passphrase|token|secret|(?:api|access|secret)[-_]?key)|[\w-]*[-_](?:pass|pwd))`
	credentialValue = `(?:'([^']+)'|"([^"]+)"|([^\s'"\\&;]+))`
	// minBareValue is the length from which a credential is hidden wherever it stands. A shorter one
	// would match ordinary text, so it is hidden only after the words that mark it.
	minBareValue = 6
)

// credentialPlace matches the places in a command or a path that hold a credential, whatever that
// looks like. The one group that matches is the credential.
var credentialPlace = lazyRegexp(strings.Join([]string{
	credentialName + `=` + credentialValue,
	`\s--?` + credentialName + `\s+(?:'([^']+)'|"([^"]+)"|([^\s'"\\-][^\s'"\\]*))`,
	`(?:[\s'"]` + credentialName + `:|(?i:authorization:\s*(?:basic|token)\s|\bbearer\s))\s*([^\s'"\\]+)`,
	`://[^/\s:@]*:([^/\s]+)@`,
	`\bcurl\b.*?\s(?:-u|--user)[\s=]*['"]?[^\s:]*:([^\s'"\\]+)`,
	`\b(?:mysql|mariadb)[\w-]*\s(?:.*?\s)?-p` + credentialValue,
	`\b(?:sshpass\s+-p|redis-cli\s(?:.*?\s)?-a|login\s(?:.*?\s)?-p)\s*` + credentialValue,
	`/services/T\w+/B\w+/(\w+)`,  // a Slack webhook
	`/webhooks/\d+/([\w-]{20,})`, // a Discord webhook
	`/bot\d+:([\w-]+)`,           // a Telegram bot
}, "|"))

// RuleCredentials returns a replacer that hides the credentials that were typed inside rules. Apply it
// to a rule, a path or a command before that is recorded or sent to a run. It replaces only texts that
// stand in gw.toml, so a run cannot use it to keep words of its own out of the log.
func (c *Config) RuleCredentials() *strings.Replacer {
	var rules []string
	for _, profile := range c.Profiles {
		rules = slices.Concat(rules, profile.Allow, profile.Ask, profile.Deny)
	}
	return credentialReplacer(rules...)
}

// hideCredentials hides the credentials in a rule, or in a message that quotes one.
func hideCredentials(text string) string { return credentialReplacer(text).Replace(text) }

func credentialReplacer(rules ...string) *strings.Replacer {
	replacements := map[string]string{}
	for _, rule := range rules {
		// Hex and UUIDs nearly always name a commit or a page, which the log must show. Other random
		// words may be identifiers too, so a digest lets someone who knows the word recognise it.
		for _, word := range wordPattern().FindAllString(rule, -1) {
			word = cmp.Or(strings.TrimLeft(word[strings.LastIndexByte(strings.TrimRight(word, "="), '=')+1:], "-"), word)
			if naming.LooksLikeValue(word) && !hexIdentifier().MatchString(word) {
				replacements[word] = fmt.Sprintf("[hidden:%.4x]", sha256.Sum256([]byte(word)))
			}
		}
	}
	for _, rule := range rules {
		for _, match := range credentialPlace().FindAllStringSubmatch(rule, -1) {
			switch value := cmp.Or(match[1:]...); {
			case strings.Contains(value, "*"): // a pattern
			case passwordSwitch().MatchString(match[0]):
			case len(value) >= minBareValue:
				replacements[value] = "[hidden]"
			default:
				at := strings.LastIndex(match[0], value)
				replacements[match[0]] = match[0][:at] + "[hidden]" + match[0][at+len(value):]
			}
		}
	}
	// A Replacer tries its texts in order, so the longest must come first.
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(replacements), func(a, b string) int { return len(b) - len(a) }) {
		pairs = append(pairs, text, replacements[text])
	}
	return strings.NewReplacer(pairs...)
}

// passwordSwitch matches an option that takes no value, such as psql's --no-password or Ansible's --ask-pass.
var passwordSwitch = lazyRegexp(`^\s--(no|ask|skip)-[\w-]+\s`)

// hexIdentifier matches hex or a UUID, with a file's extension if it has one.
var hexIdentifier = lazyRegexp(`^[[:xdigit:]-]+(\.\w{1,5})*$`)
