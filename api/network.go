package api

import "time"

// MaxDenied is how many entries [Session.Denied] has at most.
const MaxDenied = 16

// Denied is a name or an address that the network has refused a session.
type Denied struct {
	// Host is an IPv4 address, or a name of the sandbox's choosing. A name has up to 253
	// characters, with '?' for any but a lower-case letter, a digit, '.', '-' and '_'.
	Host string `json:"host"`
	// Port is 0 for a name, and for a protocol other than TCP and UDP.
	Port int `json:"port,omitempty"`
	// At is when it was last refused.
	At time.Time `json:"at"`
}
