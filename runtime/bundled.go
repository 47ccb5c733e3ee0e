package runtime

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	// bundledImage is the name of the image that comes with llm-sandbox.
	bundledImage = "docker.io/library/llm-sandbox-runtime:latest"
	// bundledLabel holds the digest that ImportBundled stored under that name.
	// If the image has another, an operator put it there, and it stays.
	bundledLabel = "llm-sandbox.bundled"
)

// IsBundled reports whether ImportBundled provides the image of that name.
func (r *Runtime) IsBundled(name string) bool {
	return SameImage(name, bundledImage) && exists(filepath.Join(r.config.LibDir, "image.tar"))
}

// ImportBundled brings containerd up to date with image.tar, if there is one.
func (r *Runtime) ImportBundled(ctx context.Context, log *slog.Logger) error {
	f, err := os.Open(filepath.Join(r.config.LibDir, "image.tar"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	manifest, err := firstManifest(f)
	if err != nil {
		return fmt.Errorf("read %s: %w", f.Name(), err)
	}

	ctx, cancel := context.WithTimeout(ctx, ImageTimeout)
	defer cancel()
	stored, err := r.client.ImageService().Get(ctx, bundledImage)
	if err != nil && !errdefs.IsNotFound(err) {
		return r.unreachable(err)
	}
	if err == nil && (stored.Target.Digest == manifest.Digest || stored.Target.Digest.String() != stored.Labels[bundledLabel]) {
		return nil
	}
	log.Info("importing the default image, which may take a minute", "file", f.Name())
	if _, err = f.Seek(0, io.SeekStart); err == nil {
		_, err = r.importImages(ctx, bundledImage, f, true)
	}
	if err != nil {
		return fmt.Errorf("import %s: %w", f.Name(), err)
	}
	return nil
}

// firstManifest reads the index of an OCI archive, seeking past the layers.
func firstManifest(f io.ReadSeeker) (ocispec.Descriptor, error) {
	for entries := tar.NewReader(f); ; {
		header, err := entries.Next()
		if err != nil {
			return ocispec.Descriptor{}, fmt.Errorf("not an OCI archive: %w", err)
		}
		if path.Clean(header.Name) != ocispec.ImageIndexFile {
			continue
		}
		var index ocispec.Index
		if err := json.NewDecoder(entries).Decode(&index); err != nil || len(index.Manifests) == 0 {
			return ocispec.Descriptor{}, errors.New("its index names no image")
		}
		return index.Manifests[0], nil
	}
}
