package config

import (
	"errors"
	"net/url"
	"strings"
)

const peersSetting = "SANDBOX_PEERS"

// Peer is a host of the fleet.
type Peer struct {
	NodeID string
	URL    *url.URL
}

func peer(entry string) (p Peer, err error) {
	id, address, ok := strings.Cut(entry, "=")
	if !ok {
		return p, errors.New("an entry should be NODE_ID=URL")
	}
	if p.NodeID, err = nodeID(id); err != nil {
		return p, err
	}
	p.URL, err = url.Parse(address)
	return p, err
}

func (s *Settings) checkPeers() error {
	if len(s.Peers) > 0 && s.NodeID == "" {
		return errors.New(peersSetting + " needs SANDBOX_NODE_ID")
	}
	return nil
}
