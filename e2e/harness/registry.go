package harness

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// These open the mock registry.
const (
	RegistryUser     = "reader"
	RegistryPassword = "registry-secret"
)

// NewRegistry gives a registry in memory that wants basic auth.
func NewRegistry() http.Handler {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != RegistryUser || password != RegistryPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	})
}

// PushBareImage pushes an image that holds /marker and no program. The marker is random, so no
// earlier pull can have left the image in containerd. more adds folders and empty files.
func PushBareImage(t testing.TB, reference string, more ...tar.Header) (marker, digest string) {
	t.Helper()
	marker = rand.Text()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	check(t, archive.AddFS(fstest.MapFS{"marker": {Data: []byte(marker), Mode: 0o644}}))
	for _, header := range more {
		check(t, archive.WriteHeader(&header))
	}
	check(t, archive.Close())
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	config.OS, config.Architecture = "linux", runtime.GOARCH
	image, err = mutate.ConfigFile(image, config)
	check(t, err)
	check(t, crane.Push(image, reference, crane.Insecure, crane.WithAuth(&authn.Basic{Username: RegistryUser, Password: RegistryPassword})))
	hash, err := image.Digest()
	check(t, err)
	return marker, hash.String()
}
