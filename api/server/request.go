package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/julienschmidt/httprouter"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/ingress"
)

// fault notes one thing that is wrong with the request. kind follows pydantic's
// names, and msg must not quote the input.
func (c *call) fault(kind, msg string, loc ...string) {
	c.faults = append(c.faults, api.FieldError{Loc: loc, Msg: msg, Type: kind})
}

// invalid gives all the faults noted so far as one error, or nil.
func (c *call) invalid() error {
	if c.rejected != nil || len(c.faults) == 0 {
		return c.rejected
	}
	return api.Invalid(c.faults...)
}

// reject notes a fault after which others mean nothing.
func (c *call) reject(kind, msg string, loc ...string) {
	c.fault(kind, msg, loc...)
	c.rejected = c.invalid()
}

// sessionID gives the id in the request's path.
func (c *call) sessionID() string {
	id := c.param("id").text
	if !api.ValidSessionID(id) {
		c.fault("string_pattern_mismatch", "Session id should be 16 lower-case hex digits", "path", "session_id")
		return ""
	}
	c.session = id
	return id
}

// param gives a part of the request's path.
func (c *call) param(name string) field {
	return field{value{kindString, httprouter.ParamsFromContext(c.ctx()).ByName(name)}, object{call: c, loc: []string{"path"}}, name}
}

// query gives the parameters of the URL. Of a repeated one, the last counts.
func (c *call) query() object {
	c.queryTaken = true
	query := object{call: c, loc: []string{"query"}, values: map[string]value{}}
	for name, texts := range c.queryValues() {
		query.values[name] = value{kindString, texts[len(texts)-1]}
	}
	return c.track(query)
}

func (c *call) queryValues() url.Values {
	// net/url refuses a bare semicolon, which is fine in a file's name.
	params, err := url.ParseQuery(strings.ReplaceAll(c.r.URL.RawQuery, ";", "%3B"))
	if err != nil && c.rejected == nil {
		c.reject("value_error", "Query should be percent-encoded", "query")
	}
	return params
}

// skipQuery is query for a route that has no parameters, and so refuses none.
func (c *call) skipQuery() {
	faults, rejected := c.faults, c.rejected
	c.query().optional("near") // It is for a fleet's proxy.
	c.faults, c.rejected = faults, rejected
}

// body reads a JSON object, whatever the Content-Type says. No body at all is
// an object with no fields.
func (c *call) body() object {
	body := object{call: c, loc: []string{"body"}}
	switch data := bytes.TrimSpace(bytes.TrimPrefix(c.takeBody(), []byte("\uFEFF"))); {
	case len(data) == 0:
	case !utf8.Valid(data): // encoding/json would replace such bytes, and so damage a file in silence.
		c.reject("json_invalid", "Body should be UTF-8: send other bytes as base64", "body")
	case ingress.TooManyValues(data):
		c.reject("too_long", fmt.Sprintf("Body should have at most %d fields and items", ingress.MaxValues), "body")
	default:
		err := json.Unmarshal(data, &body.values)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			c.reject("json_invalid", fmt.Sprintf("JSON decode error at byte %d", syntax.Offset), "body")
		} else if err != nil {
			c.reject("model_attributes_type", "Input should be a JSON object", "body")
		}
	}
	return c.track(body)
}

// skipBody takes the body of a route that has none. Any fields in it are ignored.
func (c *call) skipBody() {
	body := object{call: c, loc: []string{"body"}}
	if data := c.takeBody(); !ingress.TooManyValues(data) && json.Unmarshal(data, &body.values) == nil {
		c.track(body)
	}
}

// takeBody gives the whole body, or rejects the request.
func (c *call) takeBody() []byte {
	c.bodyTaken = true
	data, err := c.exchange.ReadBody(c.settings.MaxRequestBytes)
	if c.rejected = cmp.Or(c.rejected, err); err != nil {
		return nil
	}
	if len(c.forwardTo()) > 0 && c.session == "" { // A session's call has found its host.
		c.read = data
	}
	return data
}
