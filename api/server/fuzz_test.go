package server

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var (
	fuzzedRoutes = []string{create, update, exec, run, once, put, get, get + "/list"}
	// Each is sent both as the body and as the query.
	requestSeeds = []string{
		``, `null`, "\uFEFF{}", `[[[[`, "{\"image\":\"\xff\"}", `path=a%00;&max_bytes=1e3`, `path=%ff&max_bytes=7`,
		`{"image":"a","timeout_seconds":"30","network":"on","memory_mb":1e999,"cpus":0.5,"profile":"strict"}`,
		`{"command":"a\ud83d","workdir":"/tmp","code":"1","language":"python","timeout_seconds":1}`,
		`{"network":true,"allow_hosts":["*.a.example:8443","203.0.113.0/24"],"timeout_seconds":5}`,
		`{"path":"a","content":"/w==","encoding":"base64","mode":"0755"}`,
		`{"code":"","files":[{"path":"a","content":"b","mode":"644"}],"outputs":["a"]}`,
		`{"argv":["a","b"],"env":{"A":"b"},"stdin":"/w==","stdin_encoding":"base64","max_output_bytes":9,"truncate":"middle"}`,
		`{"code":"1","context":"a","env":{"A":"b"},"labels":{"a":"b"},"disk_mb":9,"renew_on_use":true}`,
	}
)

func FuzzRequest(f *testing.F) {
	for _, seed := range requestSeeds {
		f.Add(seed)
	}
	f.Fuzz(checkRequest)
}

func TestMutatedRequests(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{``, `"`, `,`, `-`, `0`, `e99`, `null`, `[]`, `{}`, `\u0000`, `\`, `%`, "\xff"}
	for range 1000 {
		input := requestSeeds[random.IntN(len(requestSeeds))]
		at := random.IntN(len(input) + 1)
		checkRequest(t, input[:at]+pieces[random.IntN(len(pieces))]+input[min(len(input), at+random.IntN(4)):])
	}
}

// checkRequest holds that any input is either refused, or reaches the daemon in a form that it can trust.
func checkRequest(t *testing.T, input string) {
	for _, line := range fuzzedRoutes {
		s, r := newRecorder(), request(t, line, input)
		r.URL.RawQuery = input
		switch w := s.serve(r); {
		case w.Code == 200 && sound(s.got):
		case s.got != nil:
			t.Fatalf("%s %q: got %d, and the daemon was given %#v", line, input, w.Code, s.got)
		case w.Code == 413:
			wantRefusal(t, w, 413, api.CodeRequestTooLarge)
		default:
			wantRefusal(t, w, 422, api.CodeInvalidRequest)
		}
	}
}

func sound(got any) bool {
	number := func(n int) bool { return n >= 0 && n <= maxNumber }
	path := func(p string) bool { return p != "" && len(p) <= api.MaxPathBytes && !strings.Contains(p, "\x00") }
	switch got := got.(type) {
	case api.CreateRequest:
		return number(got.TimeoutSeconds) && number(got.MemoryMB) && got.CPUs >= 0 && got.CPUs <= maxNumber &&
			(got.Profile == "" || got.Profile == api.ProfileDefault || got.Profile == api.ProfileStrict)
	case api.UpdateRequest:
		return number(got.TimeoutSeconds) && len(got.AllowHosts) <= api.MaxAllowHosts
	case api.ExecRequest:
		return number(got.TimeoutSeconds) && sound(got.CallOptions) && (got.Command == "" || got.Argv == nil) &&
			!strings.Contains(got.Command+got.Workdir+strings.Join(got.Argv, ""), "\x00")
	case api.RunRequest:
		return number(got.TimeoutSeconds) && sound(got.CallOptions) && (got.Language == "" || got.Language == api.Python)
	case api.CallOptions:
		for name, value := range got.Env {
			if name == "" || strings.Contains(name, "=") || strings.Contains(name+value, "\x00") {
				return false
			}
		}
		return got.MaxOutputBytes >= 0
	case oneShot:
		ok := sound(got.req.RunRequest) && len(got.uploads) <= api.MaxOneShotFiles && len(got.req.Outputs) <= api.MaxOneShotOutputs
		for _, upload := range got.uploads {
			ok = ok && path(upload.Path) && (upload.Mode == nil || *upload.Mode <= 0o777)
		}
		for _, output := range got.req.Outputs {
			ok = ok && path(output)
		}
		return ok
	case written:
		return path(got.path) && len(got.mode) <= 3
	case read:
		return path(got.path) && number(int(got.maxBytes))
	case string:
		return path(got)
	}
	return false
}
