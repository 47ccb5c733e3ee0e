package config

import (
	"strings"
	"testing"
)

func TestPreviewDomain(t *testing.T) {
	for value, want := range map[string]PreviewDomain{
		"localhost":                    {Name: "localhost"},
		"*.Preview.Example.":           {Name: "preview.example"},
		".1a.xn--bcher-kva.example:81": {Name: "1a.xn--bcher-kva.example", Port: "81"},
		"HTTPS://preview.example/":     {Scheme: "https", Name: "preview.example"},
		"http://*.a.example:65535":     {Scheme: "http", Name: "a.example", Port: "65535"},
	} {
		if s, _, err := Load([]string{previewDomainSetting + "=" + value}); err != nil || s.PreviewDomain != want {
			t.Errorf("%s: want %v, got error %v or another domain", value, want, err)
		}
	}
	for _, value := range []string{
		"127.0.0.1", "[::1]", "1", "*", ".", "https://", "ftp://a.example", "a.example/previews", "user@a.example", "a.example:0", "a.example:65536",
		"a.example:", "a..example", "-a.example", "a_b.example", "a.*.example", "bücher.example", "a.example,b.example", "a.example b.example",
		strings.Repeat("a", 64), strings.Repeat("a.", 100) + "a",
	} {
		if _, _, err := Load([]string{previewDomainSetting + "=" + value}); err == nil || !strings.Contains(err.Error(), previewDomainSetting) {
			t.Errorf("%s: got %v, want an error that names the setting", value, err)
		}
	}
}

func TestPreviewOnLocalhostOutlastsAReloadAndYieldsToTheSetting(t *testing.T) {
	for value, want := range map[string]string{"": "localhost", "a.example": "a.example"} {
		s, _, err := Load([]string{previewDomainSetting + "=" + value})
		if err != nil {
			t.Fatal(err)
		}
		s.PreviewOnLocalhost()
		if next, _, err := Reload(s, s); err != nil || next.PreviewDomain.Name != want {
			t.Errorf("%q: want %s, got error %v or another domain", value, want, err)
		}
	}
}
