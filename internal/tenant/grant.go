package tenant

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Grant names the data sets, or the services, that a caller may use. An empty one allows none.
type Grant []string

const (
	grantAll  = "all"
	grantNone = "none"
)

// ParseGrant reads names with commas between them, or the word all or none.
func ParseGrant(text string) (Grant, error) {
	var g Grant
	for part := range strings.SplitSeq(text, ",") {
		if name := strings.TrimSpace(part); !slices.Contains(g, name) {
			g = append(g, name)
		}
	}
	if slices.Equal(g, Grant{grantNone}) {
		return nil, nil
	}
	return g, g.check()
}

func (g Grant) check() error {
	for _, name := range g {
		if !api.ValidName(name) && (name != grantAll || len(g) > 1) {
			return fmt.Errorf("it should be all, none, or names of lower-case letters, digits, '_', '.' and '-', and has %.70q", name)
		}
	}
	return nil
}

// Allows reports whether the grant covers that name.
func (g Grant) Allows(name string) bool {
	return slices.Contains(g, name) || slices.Contains(g, grantAll)
}

func (g Grant) String() string {
	if len(g) == 0 {
		return grantNone
	}
	return strings.Join(g, ",")
}
