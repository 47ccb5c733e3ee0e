package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func profile(value string) (api.Profile, error) {
	p := api.Profile(strings.ToLower(value))
	return p, want(slices.Contains([]api.Profile{api.ProfileDefault, api.ProfileStrict, api.ProfileFull}, p), "default, strict or full")
}

// checkProfiles refuses a default that callers could get only by not asking for it.
func (s *Settings) checkProfiles() error {
	if s.Profile == "" || slices.Contains(s.AllowedProfiles, s.Profile) {
		return nil
	}
	return fmt.Errorf("SANDBOX_PROFILE is %s, which SANDBOX_ALLOWED_PROFILES lacks: add it there, or choose one of those", s.Profile)
}
