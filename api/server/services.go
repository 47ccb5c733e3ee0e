package server

import (
	"regexp"

	"github.com/llm-sandbox/llm-sandbox/api"
)

var headerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// services reads a list whose items are names, or objects with a name and headers.
func (f field) services() (services []api.Service) {
	for _, item := range f.list(api.MaxServices) {
		if item.kind == kindString {
			services = append(services, api.Service{Name: item.matching(api.ValidName, api.NameRule)})
		} else if o, ok := item.object(); ok {
			o = f.parent.call.track(o)
			services = append(services, api.Service{
				Name:    o.required("name").matching(api.ValidName, api.NameRule),
				Headers: o.nullable("headers").stringMap(headerName, "1 to 128 letters, digits, '_' or '-'", 16, 16<<10),
			})
		}
	}
	return services
}
