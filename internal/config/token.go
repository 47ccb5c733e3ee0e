package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// SetToken gives settings that have just been loaded a token.
func (s *Settings) SetToken(token string) { s.Token, s.values[tokenSetting] = token, token }

// ReadTokenFile fills in the tokens from TokenFile, unless a token is set. It
// is apart from [Load], because only root may read that file.
func (s *Settings) ReadTokenFile() error {
	if s.TokenFile == "" {
		return nil
	}
	content, err := readText(s.TokenFile)
	if s.Token != "" {
		if first, _, _ := strings.Cut(strings.TrimSpace(content), "\n"); err == nil && strings.TrimSpace(first) != s.Token {
			s.overridden = append(s.overridden, fmt.Sprintf("the token in %s (%s) is overridden by %s, which sets another", s.TokenFile, tokenFileSetting, tokenSetting))
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the token: %w: run as root, or check LLM_SANDBOX_TOKEN_FILE", err)
	}
	tokens, lines := strings.Fields(content), strings.Count(strings.TrimSpace(content), "\n")+1
	// A comment or a stray word must not become a token.
	isBad := func(token string) bool { return token[0] == '#' || strings.ContainsFunc(token, unicode.IsControl) }
	if len(tokens) > 2 || len(tokens) != lines || slices.ContainsFunc(tokens, isBad) {
		return fmt.Errorf("%s should hold the token, and during a rotation the previous one on a second line, "+
			"and no comment, space or control character", s.TokenFile)
	}
	s.SetToken(tokens[0])
	if len(tokens) == 2 {
		s.PreviousToken, s.values[previousTokenSetting] = tokens[1], tokens[1]
	}
	return nil
}

// CheckListeners refuses to serve without a token or keys beyond this host, or where one seems to be meant.
// It is apart from [Load] so that a caller can read or make up a token in between, and a client need not care.
func (s *Settings) CheckListeners() error {
	if s.Token != "" || (s.PreviousToken == "" && s.Keys.Required()) {
		return nil
	}
	if s.PreviousToken != "" {
		return fmt.Errorf("%s is set without %s, so auth would be off: set both, or neither", previousTokenSetting, tokenSetting)
	}
	for _, address := range s.Listen {
		if !isLocal(address) {
			return errors.Join(s.missedToken, fmt.Errorf("SANDBOX_LISTEN has %q, where other hosts could run code without a token: "+
				"set %s, or listen on 127.0.0.1 or a Unix socket", address, tokenSetting))
		}
	}
	return s.missedToken
}

func isLocal(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return strings.HasPrefix(address, "unix:") || host == "localhost" || err == nil && ip.IsLoopback()
}
