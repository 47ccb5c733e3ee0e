package api

// MaxServices is the most services that one session may have.
const MaxServices = 8

// Service asks for one of the operator's HTTP services. On the wire, its name alone may stand for it.
type Service struct {
	Name string `json:"name"`
	// Headers are added to each request, as the operator's are. The sandbox does not see them.
	Headers map[string]string `json:"headers,omitempty"`
}
