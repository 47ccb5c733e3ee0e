// Package e2b translates the protocols of E2B's SDKs into calls of the daemon: the control plane,
// envd's processes and files, and the code interpreter. api/server mounts its routes, and so gives
// them the budgets, logs and forwarding of its own.
package e2b

import (
	"slices"
)

// Plane is the part of E2B that a route belongs to. It decides the route's credentials and the form of its errors.
type Plane int

// The planes. All but Control take a sandbox's token, and find its id in a header.
const (
	Control Plane = iota
	RPC
	Files
	Interpreter
)

// Route is one method and path of the protocol.
type Route struct {
	Method string
	// Pattern calls a sandbox's id {id} and a snapshot's {snapshot_id}, by which a fleet finds their host.
	Pattern string
	Plane   Plane
	// Endless says that the call may never end by itself, so a daemon that stops cuts it.
	Endless bool
	// Transfer says that the request or the reply is passed on as it comes, however long it is.
	Transfer bool
	// Creates says that it makes a sandbox on whichever host has room.
	Creates bool
	Handle  func(*Call) error
}

// Routes gives the whole protocol.
func Routes() []Route {
	return slices.Concat(controlRoutes, processRoutes, filesystemRoutes, fileRoutes, interpreterRoutes)
}
