package kube

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"index/suffixarray"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

const (
	maxRelease = 32 << 20
	// releaseCopies is the memory that cleaning takes, in multiples of a release's size.
	releaseCopies = 8
	// minScrubbed is the length from which a value is looked for inside other text.
	minScrubbed = 4
)

// release has the parts of Helm's record that are passed on. Its chart loses the templates and files.
type release struct {
	Name        string         `json:"name"`
	Namespace   string         `json:"namespace"`
	Version     int            `json:"version"`
	ApplyMethod string         `json:"apply_method,omitempty"`
	Info        map[string]any `json:"info"`
	Chart       struct {
		Metadata json.RawMessage `json:"metadata,omitempty"`
		Values   any             `json:"values"`
	} `json:"chart"`
	Config   any              `json:"config"`
	Manifest string           `json:"manifest"`
	Hooks    []map[string]any `json:"hooks,omitempty"`
}

// clean takes and returns a release as Helm stores it: JSON, perhaps in gzip, in base64. One that cannot be
// read comes back empty, and Helm skips that as it would have skipped the original.
func (h *Releases) clean(stored []byte) ([]byte, error) {
	text, err := base64.StdEncoding.AppendDecode(nil, stored)
	if err != nil {
		return nil, nil //nolint:nilerr // See above.
	}
	if unpacked, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
		var buffer bytes.Buffer
		for err == nil && buffer.Len() < maxRelease {
			if err := h.reserve(releaseCopies * (buffer.Len() + 256<<10)); err != nil {
				return nil, err
			}
			_, err = io.CopyN(&buffer, unpacked, 256<<10)
		}
		text = buffer.Bytes()
	}
	var r release
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&r) != nil {
		return nil, nil //nolint:nilerr // See above.
	}
	r.withhold()
	text, err = json.Marshal(r)
	return base64.StdEncoding.AppendEncode(nil, h.Redactor.Bytes(text)), err
}

// HoldsWithheld reports whether the body of a write to a Secret was made from a release that lacks values.
// Helm before 3.13 copies no labels, so it also looks inside the release.
func HoldsWithheld(body []byte) bool {
	if bytes.Contains(body, []byte(Withheld)) {
		return true
	}
	var stored secret
	if json.Unmarshal(body, &stored) == nil {
		body = stored.Data.Release
	}
	const gzipInBase64 = "H4sI"
	start := max(0, bytes.Index(body, []byte(gzipInBase64)))
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(body[start:])))
	if err != nil {
		return false
	}
	window := make([]byte, len(Withheld)+32<<10)
	for limited := io.LimitReader(unpacked, maxRelease); err == nil; copy(window, window[len(window)-len(Withheld):]) {
		var n int
		n, err = io.ReadFull(limited, window[len(Withheld):])
		if bytes.Contains(window[:len(Withheld)+n], []byte(Withheld)) {
			return true
		}
	}
	return false
}

// withhold leaves what the release's other objects show anyway. gw cannot tell which of a chart's values went
// into a Secret, and in what form, so a value stays only if it is found in those objects.
func (r *release) withhold() {
	c := cleaner{secret: map[string]bool{}, withheld: map[string]bool{}}
	r.Manifest = c.manifest(r.Manifest)
	for _, hook := range r.Hooks {
		text, _ := hook["manifest"].(string)
		if text != "" {
			hook["manifest"] = c.manifest(text)
		}
	}
	c.inPublic.text = c.public.Bytes()
	c.inSecrets.text = []byte(strings.Join(slices.Collect(maps.Keys(c.secret)), "\x00"))
	r.Config, r.Chart.Values = c.values(r.Config), c.values(r.Chart.Values)

	delete(r.Info, "resources")
	// Notes often print a password, which may come from any Secret, in any encoding.
	if _, has := r.Info["notes"]; has {
		r.Info["notes"] = Withheld
	}
	if text, ok := r.Info["description"].(string); ok {
		// A failure may quote the live Secret, which has more than the release's own data.
		if before, _, found := strings.Cut(text, "Secret"); found {
			text = before + "Secret " + Withheld
		}
		r.Info["description"] = c.scrubber().Replace(text)
	}
}

type cleaner struct {
	// public is the text of the objects that are no Secrets.
	public              bytes.Buffer
	inPublic, inSecrets searched
	// secret has the values in Secrets, and withheld those of the chart that were left out.
	secret, withheld map[string]bool
}

// maxScans is about how many scans of a text cost as much as its index.
const maxScans = 256

// searched is a text that is indexed once it has been searched often.
type searched struct {
	text  []byte
	scans int
	index *suffixarray.Index
}

func (s *searched) contains(part string) bool {
	if s.scans++; s.scans <= maxScans {
		return bytes.Contains(s.text, []byte(part))
	}
	if s.index == nil {
		s.index = suffixarray.New(s.text)
	}
	return s.index.Lookup([]byte(part), 1) != nil
}

func (c *cleaner) manifest(text string) string {
	documents := strings.Split(text, "\n---")
	for i, document := range documents {
		// Helm begins each document with its separator and the name of its template.
		head := documentHead().FindString(document)
		documents[i] = head + c.document(document[len(head):])
	}
	return strings.Join(documents, "\n---")
}

var documentHead = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(---)?\s*(# Source: .*\n)?`) })

// document writes one afresh if it has a Secret or a comment. Helm fills in values in comments too, and no object shows those.
func (c *cleaner) document(text string) string {
	// Without an escape, no spelling of the kind lacks the word. That spares most documents the parser.
	if !strings.Contains(text, "Secret") && !strings.ContainsAny(text, `\!#`) {
		c.public.WriteString(text)
		return text
	}
	var content any
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&content)
	if errors.Is(err, io.EOF) {
		return ""
	}
	if err != nil || !errors.Is(decoder.Decode(new(any)), io.EOF) {
		return "# " + Withheld + "\n"
	}
	hasSecret := c.emptySecrets(content)
	if hasSecret || strings.Contains(text, "#") {
		var out strings.Builder
		encoder := yaml.NewEncoder(&out)
		encoder.SetIndent(2)
		_ = errors.Join(encoder.Encode(content), encoder.Close()) // What was decoded can be encoded.
		text = out.String()
	}
	if !hasSecret {
		c.public.WriteString(text)
	}
	return text
}

// emptySecrets also finds the Secrets inside a list or another object, and reports whether there were any.
func (c *cleaner) emptySecrets(node any) (found bool) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			found = c.emptySecrets(item) || found
		}
	case map[any]any:
		// It has a key that is no string, so it is no object of Kubernetes, whatever it holds.
		if found = c.emptySecrets(slices.Collect(maps.Values(node))) || node["kind"] == "Secret"; found {
			clear(node)
		}
	case map[string]any:
		items, _ := node["items"].([]any)
		for _, item := range items {
			if object, ok := item.(map[string]any); ok && node["kind"] == "SecretList" {
				object["kind"] = "Secret"
			}
		}
		// kubectl apply leaves a copy of the data in an annotation.
		if metadata, _ := node["metadata"].(map[string]any); node["kind"] == "Secret" && metadata["annotations"] != nil {
			delete(metadata, "annotations")
			found = true
		}
		for key, value := range node {
			if node["kind"] == "Secret" && (key == "data" || key == "stringData") {
				node[key], found = c.emptyData(value, key == "data"), true
			} else {
				found = c.emptySecrets(value) || found
			}
		}
	}
	return found
}

func (c *cleaner) emptyData(data any, isEncoded bool) map[string]string {
	emptied := map[string]string{}
	note := func(key, value any) {
		text := fmt.Sprint(value)
		emptied[fmt.Sprint(key)], c.secret[text] = Withheld, true
		if plain, err := base64.StdEncoding.DecodeString(text); isEncoded && err == nil {
			c.secret[strings.TrimSpace(string(plain))] = true
		} else {
			c.secret[base64.StdEncoding.EncodeToString([]byte(text))] = true
		}
	}
	switch data := data.(type) {
	case map[string]any:
		for key, value := range data {
			note(key, value)
		}
	case map[any]any:
		for key, value := range data {
			note(key, value)
		}
	}
	return emptied
}

func (c *cleaner) values(node any) any {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			node[key] = c.values(value)
		}
	case []any:
		for i, value := range node {
			node[i] = c.values(value)
		}
	case string, json.Number:
		text := fmt.Sprint(node)
		isSecret := c.secret[text] || len(text) >= minScrubbed && c.inSecrets.contains(text)
		if text != "" && (isSecret || !c.inPublic.contains(text)) {
			c.withheld[text] = true
			return Withheld
		}
	}
	return node
}

// scrubber replaces what was left out elsewhere.
func (c *cleaner) scrubber() *strings.Replacer {
	maps.Copy(c.withheld, c.secret)
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(c.withheld), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if len(text) >= minScrubbed {
			pairs = append(pairs, text, Withheld)
		}
	}
	return strings.NewReplacer(pairs...)
}
