package httpchannel

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// longestWait stands for any longer Retry-After, and for one that cannot be read.
const longestWait = 24 * time.Hour

// retryAfter is the wait that a reply asks for in its Retry-After field. response may be nil.
func retryAfter(response *http.Response) time.Duration {
	if response == nil || response.Header.Get("Retry-After") == "" {
		return 0
	}
	text := response.Header.Get("Retry-After")
	if when, err := http.ParseTime(text); err == nil {
		// The server's clock may differ from this one.
		if now, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			return when.Sub(now)
		}
		return time.Until(when)
	}
	seconds, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return longestWait
	}
	return time.Duration(seconds) * time.Second
}

// usedUp finds a quota with nothing left in the IETF drafts' RateLimit field.
var usedUp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b(r|remaining)=0\b`) })

// asksToStop reports whether a reply asks the client to stop or to wait, by any field but Retry-After.
// Vendors' fields differ in their units, so gw does not time such a wait: the reply goes to the caller.
func asksToStop(header http.Header) bool {
	var namesReset, namesRemaining bool
	for name, values := range header {
		name, value := strings.ToLower(strings.ReplaceAll(name, "-", "")), strings.Join(values, ",")
		quota := strings.Contains(name, "ratelimit")
		switch {
		case strings.HasSuffix(name, "shouldretry") && !strings.EqualFold(value, "true"),
			name != "retryafter" && (strings.Contains(name, "retryafter") || strings.Contains(name, "retrypushback")),
			name == "backoff", quota && usedUp().MatchString(value):
			return true
		case quota && strings.Contains(name, "remaining"):
			if left, _ := strconv.ParseFloat(value, 64); left < 1 {
				return true
			}
			namesRemaining = true
		case quota && strings.Contains(name, "reset"):
			namesReset = true
		}
	}
	// Some services describe their quota in every reply. That asks for nothing while some of it is left.
	return namesReset && !namesRemaining
}
