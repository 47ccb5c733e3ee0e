package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/llm-sandbox/llm-sandbox/api"
)

func pathQuery(path string) url.Values { return url.Values{"path": {path}} }

// Upload is WriteFile for content of any size that the session's disk takes.
func (s *Session) Upload(ctx context.Context, path string, content io.Reader, opts ...WriteOption) error {
	var options api.WriteFileRequest
	for _, opt := range opts {
		opt(&options)
	}
	query := pathQuery(path)
	if options.Mode != "" {
		query.Set("mode", options.Mode)
	}
	return s.client.do(ctx, http.MethodPut, s.userTarget("/files/raw", query), content)
}

// Download streams a whole file. If it breaks off, a read gives an error and not io.EOF.
func (s *Session) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.download(ctx, "/files/raw", path, nil)
}

// DownloadRange streams length bytes of a file from offset, or fewer at its end.
func (s *Session) DownloadRange(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	if offset < 0 || length < 1 {
		return nil, fmt.Errorf("no range has %d bytes from %d", length, offset)
	}
	const farthest = 1e18 - 1 // the most digits that the daemon reads
	last := min(offset+min(length, farthest)-1, farthest)
	return s.download(ctx, "/files/raw", path, http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, last)}})
}

// UploadArchive merges a tar archive, which may be gzipped, into a folder.
func (s *Session) UploadArchive(ctx context.Context, path string, archive io.Reader) error {
	return s.client.do(ctx, http.MethodPut, s.userTarget("/archive", pathQuery(path)), archive)
}

// DownloadArchive streams a folder as a tar archive. Code in the sandbox can
// forge it, so unpack it as one from a stranger.
func (s *Session) DownloadArchive(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.download(ctx, "/archive", path, nil)
}

func (s *Session) download(ctx context.Context, route, path string, header http.Header) (io.ReadCloser, error) {
	resp, err := s.client.open(ctx, http.MethodGet, s.userTarget(route, pathQuery(path)), nil, header)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Remove removes a file or a link.
func (s *Session) Remove(ctx context.Context, path string) error {
	return s.client.do(ctx, http.MethodDelete, s.userTarget("/files", pathQuery(path)), nil)
}

// RemoveAll removes a folder and all that it holds.
func (s *Session) RemoveAll(ctx context.Context, path string) error {
	return s.client.do(ctx, http.MethodDelete, s.userTarget("/files", url.Values{"path": {path}, "recursive": {"true"}}), nil)
}
