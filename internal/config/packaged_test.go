package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const packagedSettings = "../../packaging/package/llm-sandbox.env"

func TestPackagedSettingsLoad(t *testing.T) {
	s, warnings, err := Load(nil, packagedSettings)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %q", err, warnings)
	}
	if s.LogPayloads || s.Token != "" || s.TokenFile != "/etc/llm-sandbox/token" {
		t.Errorf("payloads %v, token %q, token file %q; want no payloads, and the token from its own file", s.LogPayloads, s.Token, s.TokenFile)
	}
}

func TestPackagedSettingsShowRealSettings(t *testing.T) {
	text, err := os.ReadFile(packagedSettings)
	if err != nil {
		t.Fatal(err)
	}
	table := new(Settings).table()
	line := regexp.MustCompile(`(?m)^(#?)(\w+)=(.*)$`)
	for paragraph := range strings.SplitSeq(string(text), "\n\n") {
		for _, match := range line.FindAllStringSubmatch(paragraph, -1) {
			commented, name, value := match[1] != "", match[2], match[3]
			i := slices.IndexFunc(table, func(row setting) bool { return row.name == name })
			if i < 0 {
				t.Errorf("%s is not a setting", name)
				continue
			}
			if err := table[i].load(value); err != nil {
				t.Error(err)
			}
			if commented && !strings.HasPrefix(paragraph, "# Example") && value != table[i].fallback {
				t.Errorf("%s shows %q as its default, which is %q", name, value, table[i].fallback)
			}
		}
	}
}
