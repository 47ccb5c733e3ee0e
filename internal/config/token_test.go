package config

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestTokenFileHoldsTokensAndNothingElse(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	for content, want := range map[string]string{
		"new\n": "new,", "\uFEFFnew\r\nold\r\n": "new,old", "\xff\xfen\x00\r\x00\n\x00": "n,", "\xfe\xff\x00n": "n,",
		"n\x00e\x00": "", "new\x1a": "",
		"": "", "new #prod": "", "two words": "", "new\n#old": "", "a\nb\nc": "",
	} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		s := &Settings{TokenFile: file, values: map[string]string{}}
		if err := s.ReadTokenFile(); (err != nil) != (want == "") || (err == nil && s.Token+","+s.PreviousToken != want) {
			t.Errorf("%q gives %q and %q (%v), want %q", content, s.Token, s.PreviousToken, err, want)
		}
	}
}

func TestPreviousTokenGoesWithATokenFile(t *testing.T) {
	s, _, err := Load([]string{"LLM_SANDBOX_PREVIOUS_TOKEN=old", "LLM_SANDBOX_TOKEN_FILE=" + envFileOf(t, "new\n")})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(s.ReadTokenFile(), s.CheckListeners()); err != nil || s.Token != "new" || s.PreviousToken != "old" {
		t.Errorf("got %q and %q (%v)", s.Token, s.PreviousToken, err)
	}
}

func TestPlacesAreFoundDespiteATypo(t *testing.T) {
	s, err := LoadPlaces([]string{"SANDBOX_MAX_SESSIONS=lots", "SANDBOX_TLS_KEY=/alone", "SANDBOX_STATE_DIR=/srv/x"})
	if err != nil || s.RunDir != "/srv/x/run" {
		t.Errorf("got %+v, %v", s, err)
	}
}
