package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// Watcher gives the changes in a folder.
type Watcher struct {
	body  io.Closer
	lines *json.Decoder
	// ended is why there are no more changes.
	ended error
}

// Watch follows the folder at path, or the workspace if path is empty, until Close is called
// or ctx ends. No change after it has returned is missed.
func (s *Session) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	query := folderQuery(path)
	if recursive {
		query.Set("recursive", "true")
	}
	resp, err := s.client.open(ctx, http.MethodGet, s.userTarget("/files/watch", query), nil, nil) //nolint:bodyclose // Close does.
	if err != nil {
		return nil, err
	}
	return &Watcher{body: resp.Body, lines: json.NewDecoder(resp.Body)}, nil
}

// Next waits for a change. It gives io.EOF after the removal of the folder itself.
func (w *Watcher) Next() (api.FileEvent, error) {
	if w.ended == nil {
		var event api.FileEvent
		switch err := w.lines.Decode(&event); {
		case errors.Is(err, io.EOF):
			w.ended = io.EOF
		case err != nil:
			w.ended = fmt.Errorf("the watch broke off: %w", err)
		case event.Error != nil:
			w.ended = event.Error
		default:
			return event, nil
		}
	}
	return api.FileEvent{}, w.ended
}

// Close ends the watch, and a Next that waits.
func (w *Watcher) Close() error { return w.body.Close() }
