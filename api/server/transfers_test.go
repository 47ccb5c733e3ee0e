package server

import (
	"math"
	"net/http"
	"testing"
)

func TestRangeOf(t *testing.T) {
	whole := byteRange{limit: math.MaxInt64}
	for text, want := range map[string]byteRange{
		"bytes=0-0": {0, 1, true},
		"bytes=2-5": {2, 4, true},
		"bytes=7-":  {7, math.MaxInt64, true},
		"bytes=-3":  {-3, 3, true},
		"bytes=-0":  {0, 0, true}, // which no file satisfies

		"bytes=0-999999999999999999":  {0, 1e18, true},
		"bytes=0-9223372036854775807": whole, // whose length would overflow

		"":              whole,
		"bytes=-":       whole,
		"bytes=5-2":     whole,
		"bytes=0-1,4-5": whole,
		"bytes=+1-2":    whole,
		"lines=1-2":     whole,
	} {
		if got := rangeOf(http.Header{"Range": {text}}); got != want {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
	// No validator is ever sent, so none can match.
	if got := rangeOf(http.Header{"Range": {"bytes=2-5"}, "If-Range": {`"a"`}}); got != whole {
		t.Errorf("with If-Range: got %+v", got)
	}
}
