package session

// Preview lets whoever knows its name use a port.
type Preview struct {
	ID string `json:"id"`
	// Name is the first label of its host name, and a secret.
	Name string `json:"name"`
	Port uint16 `json:"port"`
	Wake bool   `json:"wake,omitempty"`
}
