package api

// MaxPreviews is the most previews that a session has at once.
const MaxPreviews = 16

// PreviewRequest asks for a URL at which a browser can open a port of a session.
type PreviewRequest struct {
	Port int `json:"port"`
	// Wake has a visit count as a call does: it wakes the session, and renews one that is renewed by use.
	Wake bool `json:"wake,omitempty"`
}

// Preview is such a URL. Whoever knows it can use the port.
type Preview struct {
	PreviewID string `json:"preview_id"`
	URL       string `json:"url"`
	Port      int    `json:"port"`
	Wake      bool   `json:"wake"`
}

// PreviewList is the previews of a session, oldest first.
type PreviewList struct {
	Previews []Preview `json:"previews"`
}
