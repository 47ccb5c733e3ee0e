package e2b

import (
	"regexp"
	"strings"
)

var unsupportedPaths = []struct {
	path *regexp.Regexp
	what string
}{
	{regexp.MustCompile(`^(/v\d)?/templates(/|$)`), "template builds and tags: use a named snapshot or an image"},
	{regexp.MustCompile(`^/volume(s|content)(/|$)`), "volumes"},
	{regexp.MustCompile(`^/secrets(/|$)`), "secrets"},
	{regexp.MustCompile(`^(/v\d)?/sandboxes(/|$)|^/(process\.Process|filesystem\.Filesystem)/`), "this route of E2B's"},
}

// Unsupported gives the route that refuses a path of E2B's which Routes lacks, or nil. It needs no credentials.
func Unsupported(path string) *Route {
	if strings.HasPrefix(path, "/sessions") { // Nearly every request of our own API ends here.
		return nil
	}
	for _, each := range unsupportedPaths {
		if each.path.MatchString(path) {
			return &Route{Handle: func(*Call) error { return unsupported(each.what) }}
		}
	}
	return nil
}
