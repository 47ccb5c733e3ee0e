package server

import (
	"bytes"
	_ "embed" // for the page's template
	"fmt"
	"html/template"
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

// document makes the handler of a route that serves one form of the reference.
func document(contentType string, render func() ([]byte, error)) handler {
	render = sync.OnceValues(render)
	return plain(func(c *call) error {
		body, err := render()
		if err != nil {
			return fmt.Errorf("render openapi.yaml: %w", err)
		}
		c.w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		return c.send(http.StatusOK, contentType, body)
	})
}

func specJSON() ([]byte, error) { return yaml.YAMLToJSON([]byte(api.OpenAPI)) }

func specHTML() ([]byte, error) {
	var spec map[string]any
	if err := yaml.Unmarshal([]byte(api.OpenAPI), &spec); err != nil {
		return nil, err
	}
	page, err := template.New("docs").Funcs(template.FuncMap{
		"resolve": func(node map[string]any) map[string]any { return resolve(spec, node) },
		"has":     slices.Contains[[]any],
		"prose":   func(text string) []string { return strings.Split(text, "`") }, // the only Markdown that the spec uses
		"odd":     func(i int) bool { return i%2 == 1 },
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
