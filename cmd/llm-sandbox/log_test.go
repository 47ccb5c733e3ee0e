//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestEveryLogFormatKeepsTextAsText(t *testing.T) {
	const odd = "a\nb\x1b\u009b\u202e\x7f"
	record := slog.NewRecord(time.Now(), slog.LevelInfo, odd, 0)
	record.Add("path", odd, "error", errors.New(odd), "list", []string{odd}, "posing", "x status=200", "status", 404)
	var asJSON, asText strings.Builder
	if err := errors.Join(
		slog.NewJSONHandler(escapedJSON{&asJSON}, nil).Handle(t.Context(), record),
		slog.NewTextHandler(&asText, nil).Handle(t.Context(), record),
	); err != nil {
		t.Fatal(err)
	}
	line, fields := journalEntry(record)
	for _, got := range []string{asJSON.String(), asText.String(), line, fmt.Sprint(fields)} {
		if strings.ContainsAny(strings.TrimSuffix(got, "\n"), "\n\x1b\u009b\u202e\x7f") || !strings.Contains(got, `\u202e`) {
			t.Errorf("not escaped: %q", got)
		}
	}
	var back struct{ Path string }
	if err := json.Unmarshal([]byte(asJSON.String()), &back); err != nil || back.Path != odd {
		t.Errorf("the JSON reads back as %q, %v", back.Path, err)
	}
	if !strings.HasSuffix(line, ` posing="x status=200" status=404`) || fields["STATUS"] != "404" {
		t.Errorf("the journal gets %q and %q", line, fields)
	}
}
