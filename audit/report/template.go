package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"gw/audit/query"
	"gw/channels/printable"
	gwv1 "gw/proto/gw/v1"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

var pageTemplate = sync.OnceValue(func() *template.Template {
	styleSum := sha256.Sum256([]byte(pageCSS))
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":     func() template.CSS { return template.CSS(pageCSS) },
		"styleHash": func() string { return base64.StdEncoding.EncodeToString(styleSum[:]) },
		// Every string from a log goes through one of these two.
		"text":     func(text string) string { return printable.Visible(printable.Shorten(text, 2*maxText)) },
		"name":     func(text string) string { return printable.Visible(printable.Shorten(text, 128)) },
		"word":     gwv1.Word,
		"number":   func(n uint64) string { return humanize.Comma(int64(n)) },
		"count":    func(n uint64, noun string) string { return english.Plural(int(n), noun, "") },
		"moment":   moment,
		"between":  between,
		"paths":    query.PathsText,
		"asString": printable.UTF8,
	}).Parse(pageHTML))
})

func moment(nanos int64) string { return time.Unix(0, nanos).UTC().Format(time.DateTime) }

func between(from, to int64) string {
	switch d := time.Duration(max(to-from, 0)); {
	case d < time.Millisecond:
		return "<1 ms"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}
