package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// ErrTruncated means that a file is larger than the daemon gives in one read.
var ErrTruncated = errors.New("the file is over the daemon's cap on reads: raise SANDBOX_MAX_READ_BYTES, or use Download")

// WriteOption changes how WriteFile stores a file.
type WriteOption func(*api.WriteFileRequest)

// WithMode sets the file's permission bits, such as 0o755.
func WithMode(mode fs.FileMode) WriteOption {
	return func(req *api.WriteFileRequest) { req.Mode = fmt.Sprintf("%03o", uint32(mode.Perm())) }
}

// WriteFile replaces the file at path in one step, and makes missing folders.
func (s *Session) WriteFile(ctx context.Context, path string, content []byte, opts ...WriteOption) error {
	req := api.WriteFileRequest{Path: path, Content: base64.StdEncoding.EncodeToString(content), Encoding: api.Base64, User: s.client.user}
	for _, opt := range opts {
		opt(&req)
	}
	return s.client.do(ctx, http.MethodPut, s.target("/files", nil), req)
}

// ReadFile gives the whole file at path. For one that the daemon would cut,
// the error wraps ErrTruncated.
func (s *Session) ReadFile(ctx context.Context, path string) ([]byte, error) {
	file, err := s.ReadFileStart(ctx, path, 0)
	if err != nil {
		return nil, err
	}
	if file.Truncated {
		return nil, fmt.Errorf("read %q of %d bytes: %w", path, file.Size, ErrTruncated)
	}
	content, err := file.Bytes()
	if err != nil {
		return nil, fmt.Errorf("decode %q: %w", path, err)
	}
	return content, nil
}

// ReadFileStart gives up to maxBytes of the file at path; with 0, as much as
// the daemon allows.
func (s *Session) ReadFileStart(ctx context.Context, path string, maxBytes int64) (api.File, error) {
	query := url.Values{"path": {path}}
	if maxBytes != 0 {
		query.Set("max_bytes", strconv.FormatInt(maxBytes, 10))
	}
	return call[api.File](ctx, s.client, http.MethodGet, s.userTarget("/files", query), nil)
}

// ListFiles lists the folder at path, or the workspace if path is empty.
func (s *Session) ListFiles(ctx context.Context, path string) (api.Listing, error) {
	return call[api.Listing](ctx, s.client, http.MethodGet, s.userTarget("/files/list", folderQuery(path)), nil)
}

func folderQuery(path string) url.Values {
	if path == "" {
		return url.Values{}
	}
	return pathQuery(path)
}

// Stat describes a file, a folder or a link.
func (s *Session) Stat(ctx context.Context, path string) (api.Entry, error) {
	return call[api.Entry](ctx, s.client, http.MethodGet, s.userTarget("/files/stat", pathQuery(path)), nil)
}

// Mkdir makes a folder, and any parent that is missing. It also succeeds if the folder is there.
func (s *Session) Mkdir(ctx context.Context, req api.MkdirRequest) (api.Entry, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return call[api.Entry](ctx, s.client, http.MethodPost, s.target("/files/mkdir", nil), req)
}

// Move gives a file, a folder or a link a new path, and describes it there.
func (s *Session) Move(ctx context.Context, req api.MoveRequest) (api.Entry, error) {
	req.User = cmp.Or(req.User, s.client.user)
	return call[api.Entry](ctx, s.client, http.MethodPost, s.target("/files/move", nil), req)
}
