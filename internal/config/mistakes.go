package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// checkPasted finds what a document or another syntax has left in a value.
func checkPasted(value string) error {
	for i, r := range value {
		switch {
		case unicode.Is(unicode.Cf, r):
			return fmt.Errorf("it holds the invisible character %U", r)
		case i == 0 && (r == '`' || unicode.Is(unicode.Quotation_Mark, r)):
			return fmt.Errorf("it begins with the quotation mark %c, which counts as part of it", r)
		}
	}
	if strings.HasPrefix(strings.ToUpper(value), "LLM_SANDBOX_") && strings.Contains(value, "=") {
		return errors.New("it begins with the name of a setting, which counts as part of it")
	}
	return nil
}

// TokenWarnings speaks of tokens that look like mistakes. They stay as they are, since callers may send just that.
func TokenWarnings(tokens ...string) (warnings []string) {
	for _, token := range tokens {
		if err := checkPasted(token); err != nil {
			warnings = append(warnings, fmt.Sprintf("check the token: %v: callers who leave that out get 401", err))
		}
	}
	return warnings
}
