package modeltest

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
)

type messagesRequest struct {
	Model    string
	Tools    []struct{}
	Messages []struct {
		Role    string
		Content content
	}
}

// Messages answers POST /v1/messages, for Claude Code.
func Messages(w http.ResponseWriter, r *http.Request) {
	var request messagesRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	start, delta, stop := request.reply()
	usage := object{"input_tokens": 10, "output_tokens": 5}
	stream(w,
		object{"type": "message_start", "message": object{
			"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": request.Model, "content": []object{}, "usage": usage,
		}},
		object{"type": "content_block_start", "index": 0, "content_block": start},
		object{"type": "content_block_delta", "index": 0, "delta": delta},
		object{"type": "content_block_stop", "index": 0},
		object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		object{"type": "message_stop"},
	)
}

// reply returns the start and the rest of the reply's one block, and why the model stops after it.
func (r messagesRequest) reply() (start, delta object, stop string) {
	say := func(text string) (object, object, string) {
		return object{"type": "text", "text": ""}, object{"type": "text_delta", "text": text}, "end_turn"
	}
	call := func(name string, input object) (object, object, string) {
		return object{"type": "tool_use", "id": "toolu_" + rand.Text(), "name": name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": encode(input)}, "tool_use"
	}
	// A request without tools is the agent's own, as for a session's title.
	if len(r.Tools) == 0 {
		return say("A test")
	}
	c := r.conversation()
	next, ok := c.next()
	if !ok {
		return say(c.answer())
	}
	if next.command != "" {
		return call("Bash", object{"command": next.command})
	}
	return call(next.tool, object{})
}

func (r messagesRequest) conversation() (c conversation) {
	for _, message := range r.Messages {
		for _, block := range message.Content {
			if block.Type == "tool_result" {
				c.results = append(c.results, block.Content.text())
			} else if message.Role == "user" {
				c.addPrompt(block.Text)
			}
		}
	}
	return c
}
