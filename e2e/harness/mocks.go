package harness

import (
	"archive/zip"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// zone is all that a world's DNS servers know. Any name below wild.example is at [Wild].
var zone = map[string][]string{
	"public.example":  {Public},
	"other.example":   {Other},
	"index.example":   {Index},
	"private.example": {Private},
	"mixed.example":   {Private, Public},
	"host.example":    {HostAddress},
}

// Mock gives a namespace more addresses. Each serves HTTP on port 80, echoes TCP on ports 7 and
// 443, and echoes UDP on port 7, until the running test ends.
func (w *World) Mock(ns *Namespace, addresses ...string) {
	w.t.Helper()
	ns.Sh("printf 'address add %s/32 dev lo\\n' " + strings.Join(addresses, " ") + " | ip -batch -")
	for _, address := range addresses {
		w.serveMock(ns, address)
	}
}

// Contacts counts the connections and datagrams that the mocks at these addresses have had.
func (w *World) Contacts(addresses ...string) (total int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, address := range addresses {
		total += w.contacts[address]
	}
	return total
}

func (w *World) serveMock(ns *Namespace, address string) {
	w.t.Helper()
	count := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.contacts[address]++
	}
	web := &http.Server{Handler: Site(), ReadHeaderTimeout: Patience, ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			count()
		}
	}}
	listener := ns.listen(net.JoinHostPort(address, "80"))
	go func() { _ = web.Serve(listener) }() // each server ends with its socket
	go echoTCP(ns.listen(net.JoinHostPort(address, "7")), count)
	go echoTCP(ns.listen(net.JoinHostPort(address, "443")), count)
	go echoUDP(ns.listenUDP(net.JoinHostPort(address, "7")), count)
}

func echoTCP(listener net.Listener, count func()) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		count()
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, struct{ io.Reader }{conn}) // hiding the type spares each a pipe for splice
		}()
	}
}

func echoUDP(conn net.PacketConn, count func()) {
	for buffer := make([]byte, 2048); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		count()
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}

// Blob gives the 20 MB that a mock serves at /blob.
func Blob() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), 20<<20) }

// Digest gives the SHA-256 of what can be read, as a mock answers it at /digest.
func Digest(r io.Reader) string {
	hash := sha256.New()
	_, _ = io.Copy(hash, r) // a short read shows in the digest
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Site is what a mock serves. It also is a pip index at /simple, with the one package "greeting".
func Site() http.Handler {
	const wheel = "/greeting-1.0-py3-none-any.whl"
	mux := http.NewServeMux()
	mux.HandleFunc("GET /peer", func(w http.ResponseWriter, r *http.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = io.WriteString(w, peer)
	})
	mux.HandleFunc("GET /blob", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, Blob()) })
	mux.HandleFunc("PUT /digest", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, Digest(r.Body)) })
	mux.HandleFunc("GET /simple/greeting/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="`+wheel+`">`+wheel[1:]+`</a>`)
	})
	mux.HandleFunc("GET "+wheel, func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		for name, content := range map[string]string{
			"greeting.py":                     "TEXT = 'hello from the index'\n",
			"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
			"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"greeting-1.0.dist-info/RECORD":   "",
		} {
			if file, err := archive.Create(name); err == nil {
				_, _ = io.WriteString(file, content)
			}
		}
		_ = archive.Close() // pip rejects a broken archive
	})
	return mux
}

// Query is a question that one of the world's DNS servers was asked.
type Query struct{ Server, Name string }

// Queries gives all of them so far, with names in lower case and without the last dot.
func (w *World) Queries() []Query {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.queries)
}

func (w *World) serveDNS(ns *Namespace, address string) {
	w.t.Helper()
	handler := dns.HandlerFunc(func(out dns.ResponseWriter, query *dns.Msg) {
		question := query.Question[0] // the server passes on only queries with exactly one
		name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
		w.mu.Lock()
		w.queries = append(w.queries, Query{address, name})
		w.mu.Unlock()

		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		owner := question.Name
		if target, isAlias := strings.CutSuffix(name, ".alias.example"); isAlias {
			header := dns.RR_Header{Name: owner, Rrtype: dns.TypeCNAME, Class: dns.ClassINET, Ttl: 60}
			name, owner = target, target+"."
			reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: header, Target: owner})
		}
		answers := zone[name]
		if strings.HasSuffix(name, ".wild.example") {
			answers = []string{Wild}
		}
		if answers == nil {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			header := dns.RR_Header{Name: owner, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
			for _, answer := range answers {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.ParseIP(answer)})
			}
		}
		_ = out.WriteMsg(reply)
	})
	for _, server := range []*dns.Server{
		{Handler: handler, PacketConn: ns.listenUDP(address + ":53")},
		{Handler: handler, Listener: ns.listen(address + ":53")},
	} {
		go func() { _ = server.ActivateAndServe() }()
	}
}
