package settings

import (
	"bytes"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"gw/janitor/sandbox/fspath"
)

// document is a JSON or TOML file.
type document = map[string]any

// format reads and writes documents.
type format struct {
	decode func(text []byte, into *document) error
	encode func(doc any) ([]byte, error)
}

var (
	jsonFormat = format{
		decode: func(text []byte, into *document) error {
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.UseNumber()
			return decoder.Decode(into)
		},
		encode: func(doc any) ([]byte, error) { return json.MarshalIndent(doc, "", "  ") },
	}
	tomlFormat = format{decode: func(text []byte, into *document) error { return toml.Unmarshal(text, into) }, encode: toml.Marshal}
)

func cleanJSON(o Original) (Cleaned, error) { return jsonFormat.clean(o, func(document) {}) }
func cleanTOML(o Original) (Cleaned, error) { return tomlFormat.clean(o, func(document) {}) }

// cleanClaudeSettings drops the commands that fetch a login.
func cleanClaudeSettings(o Original) (Cleaned, error) {
	return jsonFormat.clean(o, func(doc document) {
		for _, key := range []string{"apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper"} {
			delete(doc, key)
		}
	})
}

// cleanClaudeState drops the account, the ends of the API keys that the user approved, and other projects.
func cleanClaudeState(o Original) (Cleaned, error) {
	return jsonFormat.clean(o, func(doc document) {
		for _, key := range []string{"oauthAccount", "customApiKeyResponses", "githubRepoPaths"} {
			delete(doc, key)
		}
		projects, _ := doc["projects"].(document)
		maps.DeleteFunc(projects, func(project string, _ any) bool {
			return !slices.ContainsFunc(o.Folders, func(folder string) bool { return fspath.Within(folder, project) })
		})
	})
}

// clean lets edit change the document, and then takes out whatever looks like a credential.
func (f format) clean(o Original, edit func(document)) (result Cleaned, err error) {
	doc := document{}
	if text := o.text(); strings.TrimSpace(text) != "" {
		if err := f.decode([]byte(text), &doc); err != nil {
			return Cleaned{}, err
		}
	}
	edit(doc)
	result.cleanValue("", doc)
	text, err := f.encode(doc)
	result.Text = append([]byte{}, text...)
	return result, err
}

// scriptEndings mark an argument as a program's source, not as data that the program is pointed at.
var scriptEndings = []string{".js", ".mjs", ".cjs", ".ts", ".py", ".sh", ".rb", ".jar"}

// cleanValue cleans the value of a key, and notes the programs that it names.
func (c *Cleaned) cleanValue(key string, value any) any {
	switch value := value.(type) {
	case document:
		for name, member := range value {
			if text, ok := member.(string); ok && isCredentialName(name) && !isTrivial(text) && !isReference(strings.TrimPrefix(text, "Bearer ")) {
				delete(value, name)
			} else {
				value[name] = c.cleanValue(name, member)
			}
		}
	case []any:
		previous := ""
		for i, item := range value {
			text, _ := item.(string)
			if strings.HasPrefix(previous, "-") && !strings.Contains(previous, "=") && isCredentialName(previous) && !strings.HasPrefix(text, "-") && !isReference(text) {
				value[i] = removed
			} else if name, secret, ok := strings.Cut(text, "="); ok && !strings.Contains(name, " ") && isCredentialName(name) && !isTrivial(secret) && !isReference(secret) {
				value[i] = name + "=" + removed
			} else {
				value[i] = c.cleanValue(key, item)
			}
			previous = text
		}
	case string:
		if key == "command" || key == "args" || key == "notify" {
			c.notePrograms(value, key == "command")
			return cleanAssignments(value)
		}
		return removeTokens(value)
	}
	return value
}

func (c *Cleaned) notePrograms(command string, startsWithProgram bool) {
	for i, word := range append([]string{command}, strings.Fields(command)...) {
		if name := homePath(word); name != "" && (i < 2 && startsWithProgram || slices.Contains(scriptEndings, filepath.Ext(name))) {
			c.Needs = append(c.Needs, name)
		}
	}
}

// Carry adds to a cleaned file the row's Carried values from the copy that the last run left. Either may be nil.
func (r Row) Carry(cleaned, earlier []byte) []byte {
	if r.Carried == nil || earlier == nil || bytes.Equal(cleaned, earlier) {
		return cleaned
	}
	f := jsonFormat
	if filepath.Ext(r.Path) == ".toml" {
		f = tomlFormat
	}
	var from document
	to := document{}
	if f.decode(earlier, &from) != nil || cleaned != nil && f.decode(cleaned, &to) != nil || to == nil {
		return cleaned
	}
	for _, name := range r.Carried {
		carry(strings.Split(name, "/"), from, to)
	}
	if text, err := f.encode(to); err == nil && len(to) > 0 {
		return text
	}
	return cleaned
}

// carry copies the plain values at a path of keys, where the destination has none or false.
func carry(keys []string, from, to document) {
	for key, value := range from {
		if keys[0] != "*" && keys[0] != key {
			continue
		}
		switch value := value.(type) {
		case document:
			inner, ok := to[key].(document)
			if !ok {
				inner = document{}
			}
			if len(keys) > 1 {
				carry(keys[1:], value, inner)
			}
			if len(inner) > 0 {
				to[key] = inner
			}
		case string, bool, int64, json.Number:
			if len(keys) == 1 && (to[key] == nil || to[key] == false) {
				to[key] = value
			}
		}
	}
}
