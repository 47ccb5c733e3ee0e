package e2b

import (
	"net/http"
	"regexp"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// portName is the first label of what getHost gives.
var portName = regexp.MustCompile(`^([1-9]\d{0,4})-([0-9a-f]{16})$`)

// ParsePortName gives the sandbox and the port that a preview's name stands for, if it has getHost's form.
func ParsePortName(name string) (id string, port uint16, ok bool) {
	parts := portName.FindStringSubmatch(name)
	if parts == nil {
		return "", 0, false
	}
	number, err := strconv.ParseUint(parts[1], 10, 16)
	return parts[2], uint16(number), err == nil
}

// AdmitVisitor refuses a visit to a port unless its session was made through this protocol, and is
// public or has been sent its traffic token. It takes that token out of the request.
func AdmitVisitor(r *http.Request, core *daemon.Daemon, id string) error {
	s, err := core.GetE2B(tenant.AsOperator(r.Context()), id)
	if err != nil {
		return err
	}
	if s.Private && !bears(r, trafficTokenHeader, trafficToken(s.E2B)) {
		return api.Errorf(api.CodeNotAllowed, "the sandbox takes no public traffic")
	}
	r.Header.Del(trafficTokenHeader)
	return nil
}
