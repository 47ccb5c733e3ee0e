package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestDefaultImageHasItsTools(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Exec(`for tool in python python3 pip pytest bash sort gawk sed grep rg jq git curl make patch file ps sqlite3 zip xz; do
		$tool --version > /dev/null || echo "no $tool"
	done; unzip -v > /dev/null`).Prints("")
	s.Exec("! command -v node && test -s /etc/ssl/certs/ca-certificates.crt").Prints("")
	s.Exec("TZ=Asia/Tokyo date -d @0 +%H; . /etc/os-release; echo $VERSION_CODENAME").Prints("09\ntrixie\n")
	s.Exec("python -m venv env && env/bin/pip --version").OK()
}

func TestDefaultImageHasItsModules(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Run(`
import os, matplotlib.pyplot as plt, numpy, openpyxl, pandas, pytest, requests, tabulate, yaml
print("openblas" in open("/proc/self/maps").read(), numpy.linalg.det(numpy.eye(3)))
print(all(os.path.exists(module.__cached__) for module in (plt, numpy, pandas)))
pandas.DataFrame({"n": [1, 2]}).to_excel("t.xlsx")
print(pandas.read_excel("t.xlsx").n.sum())
plt.plot([1, 2])
plt.savefig("plot.png")
`).Prints("True 1.0\nTrue\n3\n")
	s.Exec("file -b --mime-type plot.png").Prints("image/png\n")
	s.Exec("find /root -name 'fontlist*'").Prints("") // the font cache came with the image
}

const registryUser, registryPassword = "reader", "registry-secret"

// startRegistry serves a registry that wants basic auth on loopback, and gives its host:port.
func startRegistry(t *testing.T) string {
	t.Helper()
	harness.Require(t)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != registryUser || password != registryPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// pushBareImage pushes an image that holds /marker and nothing else. The marker is random, so no
// earlier pull can have left the image in containerd.
func pushBareImage(t *testing.T, reference string) (marker, digest string) {
	t.Helper()
	marker = rand.Text()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	check(t, archive.AddFS(fstest.MapFS{"marker": {Data: []byte(marker), Mode: 0o644}}))
	check(t, archive.Close())
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	config.OS, config.Architecture = "linux", runtime.GOARCH
	image, err = mutate.ConfigFile(image, config)
	check(t, err)
	check(t, crane.Push(image, reference, crane.Insecure, crane.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
	hash, err := image.Digest()
	check(t, err)
	return marker, hash.String()
}

// credentials writes a Docker config.json, and gives the setting that names it.
func credentials(t *testing.T, host, password string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	auth := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + password))
	check(t, os.WriteFile(path, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, host, auth), 0o600))
	return "SANDBOX_REGISTRY_AUTH_FILE=" + path
}

func TestPullByTagAndDigest(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	byTag := host + "/tagged:1"
	tagMarker, _ := pushBareImage(t, byTag)
	digestMarker, digest := pushBareImage(t, host+"/pinned:1")
	byDigest := host + "/pinned@" + digest

	d := start(t, "SANDBOX_ALLOWED_IMAGES="+byTag+", "+byDigest, credentials(t, host, registryPassword))
	equal(t, "by tag", d.Create(api.CreateRequest{Image: byTag}).Read("/marker"), tagMarker)
	equal(t, "by digest", d.Create(api.CreateRequest{Image: byDigest}).Read("/marker"), digestMarker)
	d.Create(api.CreateRequest{Image: "llm-sandbox-runtime:latest"}).Exec("true").OK()
	d.Do("POST /sessions", `{"image":"`+host+`/pinned:1"}`).Refused(400, api.CodeImageNotAllowed, "SANDBOX_ALLOWED_IMAGES")
	allJSON(t, d.Log()) // containerd's client has a logger of its own
}

func TestImageWithoutShellOrPython(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	marker, _ := pushBareImage(t, host+"/bare:1")
	s := start(t, "SANDBOX_IMAGE="+host+"/bare:1", credentials(t, host, registryPassword)).Session()
	s.Exec("true").Ends(api.StatusExited, 127).Complains("sh")
	s.Run("pass").Ends(api.StatusExited, 127).Complains("python")
	s.Write("dir/copy", s.Read("/marker"))
	equal(t, "content", s.Read("dir/copy"), marker)
	equal(t, "entries", len(s.List("dir").Entries), 1)
}

func TestFailingPullNamesTheFix(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	pushBareImage(t, host+"/private:1")
	for _, tc := range []struct{ image, password, fix string }{
		{host + "/private:1", "wrong-secret", "SANDBOX_REGISTRY_AUTH_FILE"},
		{host + "/private:missing", registryPassword, "name"},
		{"127.0.0.1:1/unreachable:1", registryPassword, "registry"},
	} {
		// With room for one session, the second try shows that the first gave its slot back.
		d := start(t, "SANDBOX_MAX_SESSIONS=1", "SANDBOX_ALLOWED_IMAGES="+tc.image, credentials(t, host, tc.password))
		for range 2 {
			refusal := d.Do("POST /sessions", `{"image":"`+tc.image+`"}`).Refused(502, api.CodeBackend, tc.image, tc.fix)
			lacks(t, "the detail and log", refusal.Detail+d.Log(), tc.password)
		}
	}
}
