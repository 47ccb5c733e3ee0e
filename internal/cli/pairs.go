package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// pairs is a map as a repeated flag NAME=VALUE. Unlike pflag's own, it leaves commas and quotes in a value alone.
type pairs struct{ values *map[string]string }

func (p pairs) Type() string { return "NAME=VALUE" }

func (p pairs) Set(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("write it as NAME=VALUE")
	}
	if *p.values == nil {
		*p.values = map[string]string{}
	}
	(*p.values)[name] = value
	return nil
}

func (p pairs) String() string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(*p.values)) {
		list = append(list, name+"="+(*p.values)[name])
	}
	return strings.Join(list, ",")
}
