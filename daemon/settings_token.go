package daemon

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// SetToken gives settings that have just been loaded a token.
func (s *Settings) SetToken(token string) { s.Token, s.values[tokenSetting] = token, token }

// ReadTokenFile fills in the tokens from TokenFile, unless a token is set. It
// is apart from [LoadSettings], because only root may read that file.
func (s *Settings) ReadTokenFile() error {
	if s.Token != "" || s.TokenFile == "" {
		return nil
	}
	f, err := os.Open(s.TokenFile)
	if err != nil {
		return fmt.Errorf("read the token: %w: run as root, or check LLM_SANDBOX_TOKEN_FILE", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 64<<10))
	content := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	tokens := strings.Fields(content)
	// A comment or a stray word must not become a token.
	isComment := func(token string) bool { return token[0] == '#' }
	if err != nil || len(tokens) > 2 || len(tokens) != strings.Count(content, "\n")+1 || slices.ContainsFunc(tokens, isComment) {
		return fmt.Errorf("%s should hold the token, and during a rotation the previous one on a second line, and nothing else", s.TokenFile)
	}
	s.SetToken(tokens[0])
	if len(tokens) == 2 {
		s.PreviousToken, s.values[previousTokenSetting] = tokens[1], tokens[1]
	}
	return nil
}
