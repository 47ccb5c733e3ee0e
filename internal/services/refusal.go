package services

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// refusal is an answer of the proxy's own. It does not say where the upstream is.
type refusal struct {
	status int
	why    string
}

// hungUp has nginx's status for this. A client that has closed only its writing half still reads it.
var hungUp = &refusal{499, "the connection was closed before the reply"}

func (r *refusal) send(w http.ResponseWriter, service string) {
	body := link.ServiceError(service, r.why)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(r.status)
	_, _ = w.Write(body) // Nobody is left to tell if this fails.
	_ = http.NewResponseController(w).Flush()
}

func failure(err error) *refusal {
	const more = ": try again, or ask the operator, whose log says more"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &refusal{http.StatusBadGateway, "its upstream's certificate is not trusted: ask the operator to check its ca_file"}
	}
	if late, ok := errors.AsType[net.Error](err); ok && late.Timeout() {
		return &refusal{http.StatusGatewayTimeout, "its upstream did not answer in time" + more}
	}
	return &refusal{http.StatusBadGateway, "its upstream cannot be reached, or broke off" + more}
}

// describe gives an error for the log. net/http quotes a malformed reply, which may echo a credential.
func describe(err error) string {
	text, _, _ := strings.Cut(err.Error(), `"`)
	if strings.Contains(text, "malformed") {
		return "the reply is not HTTP"
	}
	return strings.TrimRight(text, ": ")
}
