package e2e

import (
	"archive/tar"
	"encoding/base64"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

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

// startRegistry serves a registry that wants basic auth on loopback, and gives its host:port.
func startRegistry(t *testing.T) string {
	t.Helper()
	harness.Require(t)
	server := httptest.NewServer(harness.NewRegistry())
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// credentials writes a Docker config.json, and gives the setting that names it.
func credentials(t *testing.T, host, password string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	auth := base64.StdEncoding.EncodeToString([]byte(harness.RegistryUser + ":" + password))
	check(t, os.WriteFile(path, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, host, auth), 0o600))
	return "SANDBOX_REGISTRY_AUTH_FILE=" + path
}

func TestPullByTagAndDigest(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	byTag := host + "/tagged:1"
	tagMarker, _ := harness.PushBareImage(t, byTag)
	digestMarker, digest := harness.PushBareImage(t, host+"/pinned:1")
	byDigest := host + "/pinned@" + digest

	d := start(t, "SANDBOX_ALLOWED_IMAGES="+byTag+", "+byDigest, credentials(t, host, harness.RegistryPassword))
	equal(t, "by tag", d.Create(api.CreateRequest{Image: byTag}).Read("/marker"), tagMarker)
	equal(t, "by digest", d.Create(api.CreateRequest{Image: byDigest}).Read("/marker"), digestMarker)
	d.Create(api.CreateRequest{Image: "llm-sandbox-runtime:latest"}).Exec("true").OK()
	d.Do("POST /sessions", `{"image":"`+host+`/pinned:1"}`).Refused(400, api.CodeImageNotAllowed, "SANDBOX_ALLOWED_IMAGES")
	allJSON(t, d.Log()) // containerd's client has a logger of its own
}

func TestImageWithoutShellOrPython(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	marker, _ := harness.PushBareImage(t, host+"/bare:1")
	s := start(t, "SANDBOX_IMAGE="+host+"/bare:1", credentials(t, host, harness.RegistryPassword)).Session()
	s.Exec("true").Ends(api.StatusExited, 127).Complains("sh")
	s.Run("pass").Ends(api.StatusExited, 127).Complains("python")
	s.Write("dir/copy", s.Read("/marker"))
	equal(t, "content", s.Read("dir/copy"), marker)
	equal(t, "entries", len(s.List("dir").Entries), 1)
}

func TestFailingPullNamesTheFix(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	harness.PushBareImage(t, host+"/private:1")
	for _, tc := range []struct{ image, password, fix string }{
		{host + "/private:1", "wrong-secret", "SANDBOX_REGISTRY_AUTH_FILE"},
		{host + "/private:missing", harness.RegistryPassword, "name"},
		{"127.0.0.1:1/unreachable:1", harness.RegistryPassword, "registry"},
	} {
		// With room for one session, the second try shows that the first gave its slot back.
		d := start(t, "SANDBOX_MAX_SESSIONS=1", "SANDBOX_ALLOWED_IMAGES="+tc.image, credentials(t, host, tc.password))
		for range 2 {
			refusal := d.Do("POST /sessions", `{"image":"`+tc.image+`"}`).Refused(502, api.CodeBackend, tc.image, tc.fix)
			lacks(t, "the detail and log", refusal.Detail+d.Log(), tc.password)
		}
	}
}

func TestHomeAndWorkspaceAreWritableInAnImageMadeForAnotherUser(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	image := host + "/users:1"
	harness.PushBareImage(t, image,
		tar.Header{Name: "root/", Mode: 0o550},
		tar.Header{Name: "workspace/", Mode: 0o755, Uid: 1000, Gid: 1000},
		tar.Header{Name: "workspace/src/", Mode: 0o755, Uid: 1000, Gid: 1000},
		tar.Header{Name: "workspace/src/run", Mode: 0o775, Uid: 1000, Gid: 1000, ModTime: time.Unix(1e9, 0)})
	d := start(t, credentials(t, host, harness.RegistryPassword), "SANDBOX_ALLOWED_IMAGES="+image)
	s := d.Create(api.CreateRequest{Image: image})
	file := given(s.API.Stat(t.Context(), "src/run"))(t)
	equal(t, "the mode of the image's file", file.Mode, "775")
	equal(t, "its time", file.Modified.Unix(), 1e9)
	for _, path := range []string{"/root/.config", "note", "src/run"} {
		s.Write(path, "written")
		equal(t, path, s.Read(path), "written")
	}
}
