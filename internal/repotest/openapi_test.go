package repotest

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

func TestReleasedHTTPAPIIsKept(t *testing.T) {
	for _, file := range []string{"/api/openapi.yaml", "/api/admin.openapi.yaml"} {
		released, err := os.ReadFile(releasedSource(t) + file)
		check(t, err)
		today, err := os.ReadFile(checkout + file)
		check(t, err)
		for _, change := range httpBreaks(t, string(released), string(today)) {
			t.Errorf("%s: %s", file[1:], change)
		}
	}
}

const sampleAPI = `
openapi: 3.0.3
info: {title: sample, version: "1"}
paths:
  /things:
    parameters: [{name: q, in: query, schema: {type: string}}]
    post:
      security: []
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                size: {type: integer, default: 5, minimum: 1, nullable: true}
                name: {type: string, pattern: "^n$"}
                tags: {type: array, maxItems: 8, items: {type: string, enum: [a, b]}}
      responses:
        "200":
          description: Made.
          headers: {X-Id: {schema: {type: string}}}
          content:
            application/json:
              schema:
                required: [id]
                properties:
                  id: {type: string}
                  kind: {type: string, pattern: "^k$"}
                  detail: {oneOf: [{type: boolean}, {type: number}]}
`

func TestHTTPAPIComparisonTellsBreaksFromAdditions(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"Made.", "Done.", ""},
		{"maxItems: 8", "maxItems: 9", ""},
		{"^n$", "^n$|^m$", ""},
		{"[a, b]", "[a, b, c]", ""},
		{"required: [id]", "required: [id, detail]", ""},
		{"  size:", "  colour: {type: string}\n                size:", ""},
		{"[{name: q", "[{name: r, in: query}, {name: q", ""},

		{"/things", "/stuff", "POST /things: removed"},
		{"post:", "put:", "POST /things: removed"},
		{"security: []", "security: [{token: []}]", "security changed"},
		{"name: q", "name: r", "query q: removed"},
		{"in: query", "in: query, required: true", "query q: now required"},
		{"[{name: q", "[{name: r, in: query, required: true}, {name: q", "query r: now required"},
		{"requestBody:", "requestBody:\n        required: true", "request: now required"},
		{"application/json", "text/plain", "request application/json: removed"},
		{"size:", "length:", "size: removed"},
		{"type: object", "type: object\n              required: [size]", "size: now required"},
		{"type: object", "type: object\n              additionalProperties: false", "refuses other fields"},
		{"integer", "string", "size: type changed"},
		{"default: 5", "default: 6", "size: default changed"},
		{"minimum: 1", "minimum: 2", "size: minimum is stricter"},
		{", nullable: true", "", "size: nullable changed"},
		{"maxItems: 8", "maxItems: 7", "tags: maxItems is stricter"},
		{"^n$", "^m$", "name: pattern changed"},
		{"^k$", "^k$|^m$", "kind: pattern changed"},
		{"[a, b]", "[a]", "tags []: value b removed"},
		{`"200"`, `"201"`, "200: removed"},
		{"X-Id", "X-Key", "200 X-Id: removed"},
		{"required: [id]", "required: []", "id: no longer always there"},
		{"id: {type: string}", "id: {type: string, nullable: true}", "id: nullable changed"},
		{"{type: number}", "{type: string}", "detail: alternative 1 removed"},
	} {
		if !strings.Contains(sampleAPI, c.from) {
			t.Fatalf("the sample lacks %q", c.from)
		}
		expectBreak(t, c.from+" to "+c.to, httpBreaks(t, sampleAPI, strings.Replace(sampleAPI, c.from, c.to, 1)), c.want)
	}
}

// httpBreaks lists the changes between two OpenAPI documents that could break a caller of the first.
func httpBreaks(t *testing.T, oldText, newText string) []string {
	t.Helper()
	old, err := openapi3.NewLoader().LoadFromData([]byte(oldText))
	check(t, err)
	now, err := openapi3.NewLoader().LoadFromData([]byte(newText))
	check(t, err)
	if old.Paths.Len() == 0 {
		t.Fatal("the old document has no routes")
	}
	var b breaks
	for route, was := range operations(old) {
		if is, ok := operations(now)[route]; ok {
			b.operation(route, was, is)
		} else {
			b.add(route, "removed")
		}
	}
	slices.Sort(b)
	return b
}

// operations gives each by its method and path, with what it inherits from the path and the document.
func operations(doc *openapi3.T) map[string]openapi3.Operation {
	all := map[string]openapi3.Operation{}
	for path, item := range doc.Paths.Map() {
		for method, declared := range item.Operations() {
			op := *declared
			op.Parameters = slices.Concat(op.Parameters, item.Parameters)
			if op.Security == nil {
				op.Security = &doc.Security
			}
			if op.RequestBody == nil {
				op.RequestBody = &openapi3.RequestBodyRef{Value: &openapi3.RequestBody{}}
			}
			all[method+" "+path] = op
		}
	}
	return all
}

type breaks []string

func (b *breaks) add(at, format string, args ...any) {
	*b = append(*b, at+": "+fmt.Sprintf(format, args...))
}

// direction tells who writes a value. What a caller sends may get looser, and what it receives stricter.
type direction bool

const (
	sent     direction = true
	received direction = false
)

func (b *breaks) operation(at string, old, now openapi3.Operation) {
	for _, way := range *old.Security {
		if len(*now.Security) > 0 && !slices.ContainsFunc(*now.Security, same(way)) {
			b.add(at, "security changed")
		}
	}
	if len(*old.Security) == 0 && len(*now.Security) > 0 {
		b.add(at, "security changed")
	}
	b.parameters(at, old.Parameters, now.Parameters)
	if now.RequestBody.Value.Required && !old.RequestBody.Value.Required {
		b.add(at+" request", "now required")
	}
	b.content(at+" request", sent, old.RequestBody.Value.Content, now.RequestBody.Value.Content)
	for status, was := range old.Responses.Map() {
		if is := now.Responses.Value(status); is != nil {
			b.response(at+" "+status, was.Value, is.Value)
		} else {
			b.add(at+" "+status, "removed")
		}
	}
}

func (b *breaks) parameters(at string, old, now openapi3.Parameters) {
	for _, ref := range old {
		was := ref.Value
		if is := now.GetByInAndName(was.In, was.Name); is != nil {
			b.schema(at+" "+was.In+" "+was.Name, sent, was.Schema, is.Schema)
		} else {
			b.add(at+" "+was.In+" "+was.Name, "removed")
		}
	}
	for _, ref := range now {
		is := ref.Value
		if was := old.GetByInAndName(is.In, is.Name); is.Required && (was == nil || !was.Required) {
			b.add(at+" "+is.In+" "+is.Name, "now required")
		}
	}
}

func (b *breaks) response(at string, old, now *openapi3.Response) {
	for name, was := range old.Headers {
		if is := now.Headers[name]; is != nil {
			b.schema(at+" "+name, received, was.Value.Schema, is.Value.Schema)
		} else {
			b.add(at+" "+name, "removed")
		}
	}
	b.content(at, received, old.Content, now.Content)
}

func (b *breaks) content(at string, dir direction, old, now openapi3.Content) {
	for kind, was := range old {
		if is := now[kind]; is != nil {
			b.schema(at+" "+kind, dir, was.Schema, is.Schema)
		} else {
			b.add(at+" "+kind, "removed")
		}
	}
}

// schema takes a new value of an enum as compatible, also in a reply: error codes are added that way.
func (b *breaks) schema(at string, dir direction, oldRef, nowRef *openapi3.SchemaRef) {
	if oldRef == nil {
		return
	}
	if nowRef == nil {
		b.add(at, "removed")
		return
	}
	old, now := oldRef.Value, nowRef.Value
	pattern := now.Pattern
	if dir == sent && old.Pattern != "" && strings.HasPrefix(pattern, old.Pattern+"|") {
		pattern = old.Pattern // With one more alternative it takes all that it took.
	}
	for keyword, pair := range map[string][2]any{
		"type": {old.Type, now.Type}, "format": {old.Format, now.Format}, "pattern": {old.Pattern, pattern}, "default": {old.Default, now.Default},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			b.add(at, "%s changed from %v to %v", keyword, pair[0], pair[1])
		}
	}
	if old.Nullable != now.Nullable && old.Nullable == (dir == sent) {
		b.add(at, "nullable changed")
	}
	for _, value := range old.Enum {
		if len(now.Enum) > 0 && !slices.ContainsFunc(now.Enum, same(value)) {
			b.add(at, "value %v removed", value)
		}
	}
	for i, was := range old.OneOf {
		if !slices.ContainsFunc(now.OneOf, func(is *openapi3.SchemaRef) bool {
			var differences breaks
			differences.schema(at, dir, was, is)
			return len(differences) == 0
		}) {
			b.add(at, "alternative %d removed", i)
		}
	}
	for name, was := range old.Properties {
		b.schema(at+" "+name, dir, was, now.Properties[name])
	}
	b.schema(at+" []", dir, old.Items, now.Items)
	b.schema(at+" *", dir, old.AdditionalProperties.Schema, now.AdditionalProperties.Schema)
	if dir == sent {
		b.demands(at, old, now)
		return
	}
	for _, name := range old.Required {
		if !slices.Contains(now.Required, name) {
			b.add(at+" "+name, "no longer always there")
		}
	}
}

// demands finds the ways in which a value that a caller could send is now refused.
func (b *breaks) demands(at string, old, now *openapi3.Schema) {
	for _, name := range now.Required {
		if !slices.Contains(old.Required, name) {
			b.add(at+" "+name, "now required")
		}
	}
	closed := func(s *openapi3.Schema) bool {
		return s.AdditionalProperties.Has != nil && !*s.AdditionalProperties.Has
	}
	if closed(now) && !closed(old) {
		b.add(at, "refuses other fields")
	}
	for keyword, stricter := range map[string]bool{
		"enum":          len(old.Enum) == 0 && len(now.Enum) > 0,
		"minimum":       now.Min != nil && (old.Min == nil || *now.Min > *old.Min),
		"minLength":     now.MinLength > old.MinLength,
		"minItems":      now.MinItems > old.MinItems,
		"minProperties": now.MinProps > old.MinProps,
		"maximum":       lowered(old.Max, now.Max),
		"maxLength":     lowered(old.MaxLength, now.MaxLength),
		"maxItems":      lowered(old.MaxItems, now.MaxItems),
		"maxProperties": lowered(old.MaxProps, now.MaxProps),
	} {
		if stricter {
			b.add(at, "%s is stricter", keyword)
		}
	}
}

func lowered[T uint64 | float64](old, now *T) bool { return now != nil && (old == nil || *now < *old) }

func same[T any](a T) func(T) bool { return func(b T) bool { return reflect.DeepEqual(a, b) } }
