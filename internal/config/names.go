package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// isOurs tells a setting, or a misspelling of one, from the variables of other programs.
func isOurs(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(name, "LLM_"), "SANDBOX_") || nearToken(name)
}

func isSetting(name string) bool {
	return slices.ContainsFunc(new(Settings).table(), func(row setting) bool { return row.name == name })
}

// nearToken reports whether name is at most two edits from that of the token or of its file.
func nearToken(name string) bool {
	return within([]rune(name), []rune(tokenSetting), 2) || within([]rune(name), []rune(tokenFileSetting), 2)
}

func within(a, b []rune, edits int) bool {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) == 0 || len(b) == 0 {
		return len(a)+len(b) <= edits
	}
	return edits > 0 && (within(a[1:], b, edits-1) || within(a, b[1:], edits-1) || within(a[1:], b[1:], edits-1))
}

// speaksOfToken also holds for an empty token, by which an operator says that none is meant.
func speaksOfToken(values map[string]string) bool {
	_, set := values[tokenSetting]
	return set || values[tokenFileSetting] != ""
}

// likeToken matches names that may be a guess at the token's, but may also be another program's.
var likeToken = regexp.MustCompile(`^SANDBOX_TOKEN(_FILE)?$|^LLM_SANDBOX_.*(TOKEN|KEY|SECRET|PASSWORD)`)

// unknownNames lists the names that look like ours, and that no row takes.
func unknownNames(values map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool {
		return !isOurs(name) || isSetting(name) || name == "LLM_SANDBOX_URL" // which clients read
	})
}

// missedToken names whatever seems to have been meant as the token.
func (e *envValues) missedToken() (err error) {
	if !speaksOfToken(e.values) {
		err = e.buriedToken
	}
	for _, name := range unknownNames(e.values) {
		switch {
		case nearToken(name) && !strings.Contains(name, tokenSetting):
			err = errors.Join(err, fmt.Errorf("%s: no such setting: write %s or %s", name, tokenSetting, tokenFileSetting))
		case (nearToken(name) || likeToken.MatchString(name)) && !speaksOfToken(e.values):
			err = errors.Join(err, fmt.Errorf("%s: no such setting, and auth would be off: set %s, to nothing if that is meant", name, tokenSetting))
		}
	}
	return err
}

func unknownWarnings(values map[string]string) (warnings []string) {
	var retired []string
	for _, name := range unknownNames(values) {
		if name == "SANDBOX_DOCKER_NETWORK" || strings.HasPrefix(name, "SANDBOX_K8S_") {
			retired = append(retired, name)
		} else {
			warnings = append(warnings, fmt.Sprintf("ignoring %s: no such setting; check its spelling", name))
		}
	}
	if len(retired) > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"ignoring %s: sandboxes run on containerd, and docs/kubernetes.md has the Helm chart's values", strings.Join(retired, ", ")))
	}
	return warnings
}
