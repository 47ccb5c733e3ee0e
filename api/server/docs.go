package server

import (
	"bytes"
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"

	"github.com/llm-sandbox/llm-sandbox/api"
)

//go:embed docs.html
var docsTemplate string

var (
	specJSON = sync.OnceValues(func() ([]byte, error) { return yaml.YAMLToJSON([]byte(api.OpenAPI)) })
	specHTML = sync.OnceValues(renderSpec)
)

func docsJSON(c *call) error {
	body, err := specJSON()
	if err != nil {
		return fmt.Errorf("convert openapi.yaml: %w", err)
	}
	return c.send(http.StatusOK, "application/json", body)
}

func docsPage(c *call) error {
	body, err := specHTML()
	if err != nil {
		return fmt.Errorf("render openapi.yaml: %w", err)
	}
	c.w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	return c.send(http.StatusOK, "text/html; charset=utf-8", body)
}

func renderSpec() ([]byte, error) {
	var spec map[string]any
	if err := yaml.Unmarshal([]byte(api.OpenAPI), &spec); err != nil {
		return nil, err
	}
	page, err := template.New("docs").Funcs(template.FuncMap{
		"resolve": func(node map[string]any) map[string]any { return resolve(spec, node) },
		"fields":  schemaFields,
		"prose":   prose,
		"base":    path.Base,
		"upper":   strings.ToUpper,
	}).Parse(docsTemplate)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = page.Execute(&body, spec)
	return body.Bytes(), err
}

// resolve follows node's $ref, if it has one.
func resolve(spec, node map[string]any) map[string]any {
	ref, ok := node["$ref"].(string)
	if !ok {
		return node
	}
	for key := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
		spec, _ = spec[key].(map[string]any)
	}
	return spec
}

type schemaField struct {
	Name     string
	Required bool
	Schema   any
}

// schemaFields lists the properties of schema, the required ones first.
func schemaFields(schema map[string]any) []schemaField {
	properties, _ := schema["properties"].(map[string]any)
	required, _ := schema["required"].([]any)
	var fields []schemaField
	for _, item := range required {
		name := fmt.Sprint(item)
		fields = append(fields, schemaField{name, true, properties[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if !slices.Contains(required, any(name)) {
			fields = append(fields, schemaField{name, false, properties[name]})
		}
	}
	return fields
}

type span struct {
	Text string
	Code bool
}

// prose splits text at backticks, the only Markdown that the spec uses.
func prose(text string) []span {
	var spans []span
	for i, part := range strings.Split(text, "`") {
		spans = append(spans, span{part, i%2 == 1})
	}
	return spans
}
