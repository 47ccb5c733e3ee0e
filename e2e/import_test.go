package e2e

import (
	"archive/tar"
	"bytes"
	"os"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// `docker save` of an official image has the index of all its platforms, the blobs of one, and entries with no name.
func TestImportTakesAnIndexWithOnePlatformsBlobs(t *testing.T) {
	t.Parallel()
	const name = "imported.test/official:1"
	source := startRegistry(t) + "/official:1"
	marker, _ := harness.PushBareImage(t, source)
	own := given(crane.Pull(source, crane.Insecure, crane.WithAuth(&authn.Basic{Username: harness.RegistryUser, Password: harness.RegistryPassword})))(t)
	other := given(random.Image(64, 1))(t)
	on := func(arch string) v1.Descriptor {
		return v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}
	}
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: other, Descriptor: on(map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH])},
		mutate.IndexAddendum{Add: own, Descriptor: on(runtime.GOARCH)})

	dir := t.TempDir()
	saved := given(layout.Write(dir, empty.Index))(t)
	check(t, saved.AppendImage(given(random.Image(64, 1))(t)))
	check(t, saved.AppendIndex(index, layout.WithAnnotations(map[string]string{"io.containerd.image.name": name})))
	check(t, saved.RemoveBlob(given(other.Digest())(t)))
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	check(t, files.AddFS(os.DirFS(dir)))
	check(t, files.Close())

	d := start(t, oneCPU(t), "SANDBOX_ALLOWED_IMAGES="+name)
	imported := given(d.Admin().ImportImage(t.Context(), "", &archive))(t).Images
	equal(t, "images", len(imported), 1)
	between(t, "its size", imported[0].SizeBytes, 1000, 1<<20)
	equal(t, "its file", d.Create(api.CreateRequest{Image: name}).Read("/marker"), marker)
}
