package link

import (
	"context"
	"encoding/json"
	"fmt"
	"net"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// ServicePorts is the answer to OpServices: a port for each name, in their order.
type ServicePorts [api.MaxServices]uint16

// OpenServices has the guest listen on its loopback for each service, and gives the ports.
func (c *Client) OpenServices(ctx context.Context, names []string) (map[string]uint16, error) {
	var ports ServicePorts
	if err := c.ask(ctx, Request{Op: OpServices, Services: names}, &ports); err != nil {
		return nil, err
	}
	byName := map[string]uint16{}
	for i, name := range names {
		if i >= len(ports) || ports[i] == 0 {
			return nil, fmt.Errorf("%w: a service without a port", ErrProtocol)
		}
		byName[name] = ports[i]
	}
	return byName, nil
}

// Accept waits until code in the sandbox connects to a service. The connection lasts until use returns.
func (c *Client) Accept(ctx context.Context, use func(service string, conn net.Conn)) error {
	return c.call(ctx, Request{Op: OpAccept}, func(s *Stream) error {
		var service string
		if err := s.Receive(&service); err != nil {
			return err
		}
		s.in = nil // A hostile guest could have it hold megabytes for each connection.
		use(service, s.Raw())
		return nil
	})
}

// ServiceError gives the body of a reply that stands in for a service's own. OpenAI's and Anthropic's SDKs show its message.
func ServiceError(service, why string) []byte {
	body, _ := json.Marshal(map[string]any{"error": map[string]string{ // It holds only strings.
		"type": "llm_sandbox_error", "message": "llm-sandbox: service " + service + ": " + why,
	}})
	return append(body, '\n')
}

// TurnAway answers a connection to a service with a 503, whatever it asks.
func TurnAway(conn net.Conn, service, why string) {
	const head = "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	body := ServiceError(service, why)
	_, _ = fmt.Fprintf(conn, head, len(body), body) // It fits any buffer, and nobody is left to tell if it fails.
}
