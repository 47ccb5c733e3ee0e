package config

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	previewDomainSetting = "SANDBOX_PREVIEW_DOMAIN"
	// maxPreviewDomain leaves room for a preview's label in the 253 bytes of a host name.
	maxPreviewDomain = 200
)

// PreviewDomain is where previews are served. Name is empty if they are off.
// Scheme and Port are empty unless the operator gave them.
type PreviewDomain struct{ Scheme, Name, Port string }

// The last label begins with a letter, or a browser would take the name for an address.
var previewDomainForm = regexp.MustCompile(
	`^(?:(https?)://)?(?:\*?\.)?((?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?)\.?(?::([1-9]\d*))?/?$`)

// previewDomain also takes the name as DNS and certificates spell it, with "*." before it or a dot after.
func previewDomain(value string) (domain PreviewDomain, _ error) {
	if parts := previewDomainForm.FindStringSubmatch(strings.ToLower(value)); parts != nil {
		domain = PreviewDomain{Scheme: parts[1], Name: parts[2], Port: parts[3]}
	}
	_, err := strconv.ParseUint("0"+domain.Port, 10, 16)
	return domain, want(domain.Name != "" && len(domain.Name) <= maxPreviewDomain && err == nil,
		"one DNS name of at most %d ASCII characters, with a scheme and a port if need be, as in https://preview.example:8443", maxPreviewDomain)
}

// PreviewOnLocalhost gives settings that have just been loaded that domain, unless they have one.
// Browsers take every name under it for loopback.
func (s *Settings) PreviewOnLocalhost() {
	if s.PreviewDomain.Name == "" {
		s.PreviewDomain.Name, s.values[previewDomainSetting] = "localhost", "localhost"
	}
}
