package api_test

import (
	"encoding/json"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func TestErrorOnTheWire(t *testing.T) {
	for want, refusal := range map[string]*api.Error{
		`{"detail":"gone","code":"path_not_found"}`:                                               api.Errorf(api.CodePathNotFound, "gone"),
		`{"detail":"over","code":"session_ended","reason":"expired"}`:                             {Code: api.CodeSessionEnded, Detail: "over", Reason: api.ReasonExpired},
		`{"detail":[{"loc":["query","path"],"msg":"Bad","type":"x"}],"code":"invalid_request"}`:   api.Invalid(api.FieldError{Loc: []string{"query", "path"}, Msg: "Bad", Type: "x"}),
		`{"detail":[{"loc":["body"],"msg":"Bad","type":"value_error"}],"code":"invalid_request"}`: api.Errorf(api.CodeInvalidRequest, "Bad"),
	} {
		var decoded api.Error
		if err := json.Unmarshal([]byte(want), &decoded); err != nil {
			t.Fatal(err)
		}
		for _, e := range []*api.Error{refusal, &decoded} {
			if got, err := json.Marshal(e); err != nil || string(got) != want {
				t.Errorf("got %s, %v; want %s", got, err, want)
			}
		}
	}
}
