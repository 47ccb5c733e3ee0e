package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	peersSetting = "SANDBOX_PEERS"
	// maxPeers bounds the hosts that one list asks.
	maxPeers = 128
)

// Peer is a host of the fleet.
type Peer struct {
	NodeID string
	// URL has a scheme and a host, and nothing else.
	URL *url.URL
}

// peers names a bad entry by its place, since its text may hold a password.
func peers(value string) (list []Peer, _ error) {
	entries := splitList(value)
	if len(entries) > maxPeers {
		return nil, fmt.Errorf("want at most %d hosts", maxPeers)
	}
	for i, entry := range entries {
		p, err := peer(entry)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		if twin := slices.IndexFunc(list, func(q Peer) bool { return q.NodeID == p.NodeID || *q.URL == *p.URL }); twin >= 0 {
			return nil, fmt.Errorf("entries %d and %d have the same node id or URL: list each host once", twin+1, i+1)
		}
		list = append(list, p)
	}
	return list, nil
}

var peerHost = regexp.MustCompile(`^([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(:[0-9]+)?$`)

func peer(entry string) (Peer, error) {
	id, address, ok := strings.Cut(entry, "=")
	if _, err := nodeID(id); !ok || id == "" || err != nil {
		return Peer{}, errors.New("want NODE_ID=URL with no space, such as 1=http://10.0.0.11:8900, where NODE_ID is 1 to 4 lower-case hex digits")
	}
	u, err := url.Parse(address)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || !peerHost.MatchString(strings.ToLower(u.Host)) {
		return Peer{}, errors.New("want a URL such as http://HOST:PORT or https://HOST:PORT")
	}
	if u.User != nil || strings.Trim(u.Path, "/") != "" || strings.ContainsAny(address, "?#") {
		return Peer{}, errors.New("want a URL with no credentials, path or query: a peer is sent the caller's own token")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return Peer{}, errors.New("want a port from 1 to 65535")
	}
	return Peer{NodeID: id, URL: &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host)}}, nil
}

func (s *Settings) checkPeers() error {
	if len(s.Peers) == 0 {
		return nil
	}
	if s.NodeID == "" {
		return errors.New(peersSetting + " needs SANDBOX_NODE_ID: set that to the digits under which the other hosts list this one")
	}
	for _, p := range s.Peers {
		if len(p.NodeID) != len(s.NodeID) {
			return fmt.Errorf("%s has the node id %s, and SANDBOX_NODE_ID is %s: give all the same length", peersSetting, p.NodeID, s.NodeID)
		}
	}
	_, err := s.PeerRoots()
	return err
}

// PeerRoots reads the certificates that sign those of the peers. nil stands for the system's, and
// the pool that comes with an error trusts nobody.
func (s *Settings) PeerRoots() (*x509.CertPool, error) {
	if s.PeersCAFile == "" {
		return nil, nil //nolint:nilnil // It is what tls.Config takes for the system's.
	}
	const maxBytes = 4 << 20
	roots := x509.NewCertPool()
	if info, err := os.Stat(s.PeersCAFile); err == nil && (!info.Mode().IsRegular() || info.Size() > maxBytes) {
		return roots, fmt.Errorf("SANDBOX_PEERS_CA_FILE: %s should be a regular file of at most 4 MiB", s.PeersCAFile)
	}
	pem, err := os.ReadFile(s.PeersCAFile)
	if err == nil && !roots.AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s holds no certificate in PEM form", s.PeersCAFile)
	}
	if err != nil {
		return roots, fmt.Errorf("SANDBOX_PEERS_CA_FILE: %w", err)
	}
	return roots, nil
}
