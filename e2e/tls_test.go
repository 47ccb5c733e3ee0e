package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// issueCertificate gives the daemon a new certificate, and returns a config that trusts only that.
func issueCertificate(t *testing.T, d *harness.Daemon) *tls.Config {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	host, _, err := net.SplitHostPort(d.Address)
	check(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(host)}, NotAfter: time.Now().Add(time.Hour)}
	certificate := given(x509.CreateCertificate(rand.Reader, template, template, public, private))(t)
	for setting, block := range map[string]*pem.Block{
		"SANDBOX_TLS_CERT": {Type: "CERTIFICATE", Bytes: certificate},
		"SANDBOX_TLS_KEY":  {Type: "PRIVATE KEY", Bytes: given(x509.MarshalPKCS8PrivateKey(private))(t)},
	} {
		path := filepath.Join(d.Dir, setting)
		check(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
		d.Set(setting + "=" + path)
	}
	roots := x509.NewCertPool()
	roots.AddCert(given(x509.ParseCertificate(certificate))(t))
	return &tls.Config{RootCAs: roots}
}

func TestTLSAndItsReload(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	trusting := func(config *tls.Config) *client.Client {
		c := given(client.New("https://"+d.Address, d.Token, client.WithTLS(config)))(t)
		t.Cleanup(c.CloseIdleConnections)
		return c
	}
	first := issueCertificate(t, d)
	d.Start()
	s := given(trusting(first).Create(t.Context(), api.CreateRequest{}))(t)
	defer func() { check(t, s.Delete(t.Context())) }()
	equal(t, "listeners", fmt.Sprint(given(d.Admin().Status(t.Context()))(t).Listeners), "[https://"+d.Address+"]")
	equal(t, "plain HTTP", d.DoOn(given(net.Dial("tcp", d.Address))(t), "GET /healthz", "").Status, 400)
	outdated := &tls.Config{RootCAs: first.RootCAs, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}
	contains(t, "TLS 1.1", fmt.Sprint(trusting(outdated).Health(t.Context())), "protocol version")

	second := issueCertificate(t, d)
	reloadBySignal(t, d)
	check(t, trusting(second).Health(t.Context()))
	contains(t, "the old certificate", fmt.Sprint(trusting(first).Health(t.Context())), "x509")
	// The session's client trusts only the old one, so this shows that its connection lives on.
	equal(t, "stdout", given(s.Exec(t.Context(), api.ExecRequest{Command: "echo on"}))(t).Stdout, "on\n")

	check(t, os.WriteFile(filepath.Join(d.Dir, "SANDBOX_TLS_KEY"), []byte("half written"), 0o600))
	d.AdminDo("POST /reload", "").Refused(400, api.CodeInvalidSettings, "SANDBOX_TLS_KEY")
	check(t, trusting(second).Health(t.Context()))
}
