//go:build linux

package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/llm-sandbox/llm-sandbox/api/server"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// listeners are the daemon's sockets, passed by systemd or bound here.
type listeners struct {
	public []net.Listener
	admin  net.Listener
	// metrics is nil unless it is set.
	metrics net.Listener
	// certificate is nil without TLS. A reload replaces it.
	certificate atomic.Pointer[tls.Certificate]
}

func listen(settings *config.Settings) (_ *listeners, err error) {
	ls := new(listeners)
	defer func() {
		if err != nil {
			ls.close()
		}
	}()
	if err := ls.loadCertificate(settings); err != nil {
		return nil, err
	}
	passed, err := activation.ListenersWithNames()
	if err != nil {
		return nil, err
	}
	if admin := passed["admin"]; len(admin) > 0 {
		ls.admin = admin[0]
		delete(passed, "admin")
	}
	ls.public = slices.Concat(slices.Collect(maps.Values(passed))...)
	fromSystemd := slices.Clone(ls.public)
	for _, address := range settings.Listen {
		if slices.ContainsFunc(fromSystemd, func(l net.Listener) bool { return covers(l, address) }) {
			continue
		}
		l, err := server.Listen(address)
		if err != nil {
			return nil, fmt.Errorf("%w: check SANDBOX_LISTEN", err)
		}
		ls.public = append(ls.public, l)
	}
	// A socket unit may reach further than the settings do.
	for _, l := range fromSystemd {
		if tcp, ok := l.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && settings.Token == "" && !settings.Keys.Required() {
			return nil, fmt.Errorf("systemd passed a socket on %s, where other hosts could run code without a token: set LLM_SANDBOX_TOKEN", tcp)
		}
	}
	if settings.MetricsListen != "" {
		if ls.metrics, err = server.Listen(settings.MetricsListen); err != nil {
			return nil, fmt.Errorf("SANDBOX_METRICS_LISTEN: %w", err)
		}
	}
	if ls.admin == nil {
		if ls.admin, err = server.ListenAdmin(settings.AdminSocket); err != nil {
			return nil, fmt.Errorf("%w: check SANDBOX_ADMIN_SOCKET", err)
		}
	}
	return ls, nil
}

// covers reports whether l takes the connections that are meant for address.
func covers(l net.Listener, address string) bool {
	have, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP {
		return addressOf(l) == address
	}
	want, err := net.ResolveTCPAddr("tcp", address)
	return err == nil && have.Port == want.Port && (have.IP.IsUnspecified() || have.IP.Equal(want.IP))
}

func (ls *listeners) loadCertificate(settings *config.Settings) error {
	if was := ls.certificate.Load() != nil; len(ls.public) > 0 && was != (settings.TLSCert != "") {
		return errors.New("turning TLS on or off takes a restart")
	}
	if settings.TLSCert == "" {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(settings.TLSCert, settings.TLSKey)
	if err != nil {
		return fmt.Errorf("load SANDBOX_TLS_CERT and SANDBOX_TLS_KEY: %w", err)
	}
	ls.certificate.Store(&certificate)
	return nil
}

func (ls *listeners) usesTLS(l net.Listener) bool {
	return ls.certificate.Load() != nil && l.Addr().Network() == "tcp"
}

// secured offers HTTP/1.1 alone, on which the bounds for slow callers and the upgrades rest.
func (ls *listeners) secured(l net.Listener) net.Listener {
	if !ls.usesTLS(l) {
		return l
	}
	return tls.NewListener(l, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return ls.certificate.Load(), nil },
	})
}

// urls spells the public listeners as clients take them.
func (ls *listeners) urls() []string {
	urls := make([]string, len(ls.public))
	for i, l := range ls.public {
		switch urls[i] = addressOf(l); {
		case ls.usesTLS(l):
			urls[i] = "https://" + urls[i]
		case l.Addr().Network() == "tcp":
			urls[i] = "http://" + urls[i]
		}
	}
	return urls
}

func (ls *listeners) close() { closeAll(append(ls.public, ls.metrics, ls.admin)...) }

// closeAll has no error to give: a listener refuses only if it is closed already.
func closeAll(listeners ...net.Listener) {
	for _, l := range listeners {
		if l != nil {
			_ = l.Close()
		}
	}
}

// addressOf spells the address of l as SANDBOX_LISTEN does.
func addressOf(l net.Listener) string {
	if l.Addr().Network() == "unix" {
		return "unix:" + l.Addr().String()
	}
	return l.Addr().String()
}
