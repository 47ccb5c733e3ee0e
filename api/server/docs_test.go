package server

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var loadSpec = sync.OnceValues(func() (*openapi3.T, error) {
	return openapi3.NewLoader().LoadFromData([]byte(api.OpenAPI))
})

func spec(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := loadSpec()
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func adminSpec(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromFile("../admin.openapi.yaml")
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func checkAgainstSpec(t *testing.T, r *http.Request, w *httptest.ResponseRecorder) {
	t.Helper()
	router, err := legacy.NewRouter(spec(t)) // which validates the spec too
	if err != nil {
		t.Fatal(err)
	}
	found, _, err := router.FindRoute(r)
	if err == nil {
		err = openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: r, Route: found},
			Status:                 w.Code,
			Header:                 w.Header(),
			Body:                   io.NopCloser(bytes.NewReader(w.Body.Bytes())),
			Options:                &openapi3filter.Options{IncludeResponseStatus: true},
		})
	}
	if err != nil {
		t.Errorf("%s %s: %v", r.Method, r.URL.Path, err)
	}
}

func TestRoutesMatchTheSpec(t *testing.T) {
	served, documented := map[string]bool{}, map[string]bool{}
	for _, rt := range routes {
		served[rt.method+" "+rt.pattern] = rt.access == private || rt.access == lasting
	}
	for path, item := range spec(t).Paths.Map() {
		for method, op := range item.Operations() {
			documented[method+" "+path] = op.Security == nil
		}
	}
	if !maps.Equal(served, documented) {
		t.Errorf("routes, and whether they need the token:\nserved     %v\ndocumented %v", served, documented)
	}
}

func TestAdminRoutesMatchTheSpec(t *testing.T) {
	served, documented := map[string]access{}, map[string]access{}
	for _, rt := range (admin{}).routes() {
		served[rt.method+" "+rt.pattern] = rt.access
	}
	for path, item := range adminSpec(t).Paths.Map() {
		for method := range item.Operations() {
			documented[method+" "+path] = operator
		}
	}
	if !maps.Equal(served, documented) {
		t.Errorf("routes, and who may use them:\nserved     %v\ndocumented %v", served, documented)
	}
}

func TestErrorCodesMatchTheSpec(t *testing.T) {
	doc := spec(t)
	var documented []api.Code
	for _, name := range []string{"Error", "ValidationError"} {
		for _, code := range doc.Components.Schemas[name].Value.Properties["code"].Value.Enum {
			documented = append(documented, api.Code(code.(string)))
		}
	}
	slices.Sort(documented)
	mapped, declared := slices.Sorted(maps.Keys(statuses)), declaredCodes(t)
	if !slices.Equal(mapped, documented) || !slices.Equal(mapped, declared) {
		t.Errorf("codes:\nmapped     %v\ndocumented %v\ndeclared   %v", mapped, documented, declared)
	}

	explained := map[api.Code]int{api.CodeMethodNotAllowed: 405} // belongs to no operation
	for _, item := range slices.AppendSeq(slices.Collect(maps.Values(adminSpec(t).Paths.Map())), maps.Values(doc.Paths.Map())) {
		for _, op := range item.Operations() {
			for status, reply := range op.Responses.Map() {
				for code := range statuses {
					if strings.Contains(*reply.Value.Description, "`"+string(code)+"`") {
						explained[code], _ = strconv.Atoi(status)
					}
				}
			}
		}
	}
	if !maps.Equal(explained, statuses) {
		t.Errorf("statuses:\nmapped    %v\nexplained %v", statuses, explained)
	}
}

// declaredCodes reads the constants of type Code from the source of package api.
func declaredCodes(t *testing.T) []api.Code {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), "../errors.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	var codes []api.Code
	for node := range ast.Preorder(file) {
		if decl, ok := node.(*ast.ValueSpec); ok && strings.HasPrefix(decl.Names[0].Name, "Code") {
			codes = append(codes, api.Code(strings.Trim(decl.Values[0].(*ast.BasicLit).Value, `"`)))
		}
	}
	slices.Sort(codes)
	return codes
}

func TestDocsPageIsCompleteAndSelfContained(t *testing.T) {
	s := newRecorder()
	s.settings.ExposeDocs = true
	page := s.serve(request(t, "GET /docs", "")).Body.String()

	wanted := []string{"<code>timeout_seconds</code>", "default <code>900</code>", "default <code>false</code>", "<code>max_bytes</code>", "&lt;token&gt;"}
	for _, rt := range routes {
		wanted = append(wanted, rt.method+" "+rt.pattern)
	}
	for code := range statuses {
		wanted = append(wanted, string(code))
	}
	for _, link := range regexp.MustCompile(`href="#(.*?)"`).FindAllStringSubmatch(page, -1) {
		wanted = append(wanted, `id="`+link[1]+`"`)
	}
	for _, want := range wanted {
		if !strings.Contains(page, want) {
			t.Fatalf("the page lacks %s; log: %s", want, &s.log)
		}
	}
	if found := regexp.MustCompile(`://|<script|<link|src=|no value|map\[`).FindString(page); found != "" {
		t.Errorf("the page holds %q", found)
	}
}
