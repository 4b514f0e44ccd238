// Package modeltest stands in for a model behind Anthropic's Messages API and OpenAI's Responses API, so that tests
// can drive real agents.
//
// The model keeps no state, and takes its script from the latest prompt that has one. For each [[shell COMMAND]] or
// [[tool NAME]] there, in order, it calls the agent's shell, or that tool with no arguments. Then it answers
// with the results, followed by Finished.
package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// Finished ends the answer to a script.
const Finished = "The script is finished."

type object = map[string]any

// step is a call that the script asks for. Either Command or Tool is set.
type step struct{ command, tool string }

// conversation follows a request's messages, to find what comes next.
type conversation struct {
	script  []step
	results []string
}

var stepPattern = regexp.MustCompile(`\[\[(?:shell (.+?)|tool (.+?))\]\]`)

func (c *conversation) addPrompt(text string) {
	matches := stepPattern.FindAllStringSubmatch(text, -1)
	if matches != nil {
		*c = conversation{}
	}
	for _, match := range matches {
		c.script = append(c.script, step{match[1], match[2]})
	}
}

// next returns the first step without a result, if there is one.
func (c *conversation) next() (step, bool) {
	if len(c.results) >= len(c.script) {
		return step{}, false
	}
	return c.script[len(c.results)], true
}

func (c *conversation) answer() string {
	return strings.Join(append(c.results, Finished), "\n\n")
}

// content is what both APIs give as either a string or a list of blocks.
type content []block

type block struct {
	Type, Text string
	Content    content
}

func (c *content) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*c = content{{Type: "text", Text: text}}
		return nil
	}
	return json.Unmarshal(data, (*[]block)(c))
}

func (c content) text() string {
	var texts []string
	for _, block := range c {
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "\n")
}

// stream sends each object as a server-sent event that is named after its type.
func stream(w http.ResponseWriter, events ...object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], encode(event))
		_ = http.NewResponseController(w).Flush()
	}
}

func encode(value object) string {
	text, _ := json.Marshal(value) // It holds only strings, numbers and their containers.
	return string(text)
}
