package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestFilesComeBackTheSame(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	for content, encoding := range map[string]api.Encoding{
		string(everyByte): api.Base64, "": api.UTF8, "\ufeffa\r\nb\r\n": api.UTF8, "a\x00<é>\u2028": api.UTF8, "cut \xe2\x82": api.Base64,
	} {
		s.Write("f", content)
		equal(t, "content", s.Read("f"), content)
		file := s.ReadStart("f", 0)
		equal(t, "encoding", file.Encoding, encoding)
		equal(t, "size", file.Size, int64(len(content)))
	}

	s.Do("PUT /files", `{"path":"new/deep/f","content":"\ufeffé\r\n"}`).OK()
	equal(t, "text by default", s.Read("/workspace/new/deep/f"), "\ufeffé\r\n")
	equal(t, "path as sent", s.ReadStart("./new//deep/f", 0).Path, "./new//deep/f")
	s.Do("PUT /files", `{"path":"/etc/new","content":" aGVs\r\nbG8= ","encoding":"base64"}`).OK()
	s.Exec("cat /etc/new").Prints("hello")
}

func TestReadsAreCapped(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_MAX_READ_BYTES=9").Session()
	s.Write("f", "€€€€")
	for maxBytes, want := range map[int64]string{0: "€€€", 100: "€€€", 6: "€€", 5: "€", 1: ""} {
		equal(t, "read", s.ReadStart("f", maxBytes), api.File{Path: "f", Content: want, Encoding: api.UTF8, Truncated: true, Size: 12})
	}
	s.Write("f", "€€€")
	equal(t, "truncated at the cap", s.ReadStart("f", 0).Truncated, false)
}

func TestOddNames(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	want := map[string]api.Entry{"dir": {IsDir: true}, "dangling": {}}
	for _, name := range []string{"a ", "-n", "$(id)", "p+q%20", "two\nlines", ".hidden", "é&x=#?"} {
		s.Write(name, name)
		want[name] = api.Entry{Size: int64(len(name))}
	}
	s.Exec("mkdir dir; ln -s nowhere dangling").OK()

	listing := s.List("")
	equal(t, "path", listing.Path, "/workspace")
	equal(t, "entries", len(listing.Entries), len(want))
	for _, entry := range listing.Entries {
		expected := want[entry.Name]
		expected.Name, expected.Path = entry.Name, "/workspace/"+entry.Name
		equal(t, "entry", api.Entry{Name: entry.Name, Path: entry.Path, IsDir: entry.IsDir, Size: entry.Size}, expected)
		if entry.Size > 0 {
			equal(t, "content", s.Read(entry.Path), entry.Name)
		}
	}
}

func TestListingsAreCapped(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	for command, truncated := range map[string]bool{"seq 2000": false, "seq 2001": true} {
		dir := strings.TrimSpace(s.Exec("cd $(mktemp -d) && " + command + " | xargs touch && pwd").OK().Stdout)
		listing := s.List(dir)
		equal(t, "entries", len(listing.Entries), 2000)
		equal(t, "truncated", listing.Truncated, truncated)
	}
}

func TestPathsResolveInTheSandbox(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	secret := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(secret, []byte("host"), 0o600))
	s.Exec("ln -s " + secret + " link").OK()
	for _, path := range []string{"link", secret, "../../.." + secret} {
		s.Do("GET /files?path="+path, "").Refused(404, api.CodePathNotFound)
	}
	s.Write(secret, "sandbox")
	equal(t, "through the link", s.Read("link"), "sandbox")
	onHost, err := os.ReadFile(secret)
	check(t, err)
	equal(t, "the host's file", string(onHost), "host")
}

func TestWrongKindOfFile(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("mkfifo fifo; mkdir dir; touch file; ln -s loop loop").OK()
	for route, code := range map[string]api.Code{
		"GET /files?path=fifo":      api.CodeNotARegularFile,
		"GET /files?path=/dev/zero": api.CodeNotARegularFile,
		"GET /files?path=dir":       api.CodeIsDirectory,
		"GET /files?path=loop":      api.CodeInvalidPath,
		"GET /files/list?path=file": api.CodeNotADirectory,
		"GET /files/list?path=fifo": api.CodeNotADirectory,
	} {
		s.Do(route, "").Refused(400, code)
	}
	s.Do("PUT /files", `{"path":"dir","content":""}`).Refused(400, api.CodeIsDirectory)
	s.Do("PUT /files", `{"path":"file/below","content":""}`).Refused(400, api.CodeNotADirectory)
	s.Do("GET /files/list?path=missing", "").Refused(404, api.CodePathNotFound)
}

func TestWritesKeepModesAndLinks(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Do("PUT /files", `{"path":"script","content":"echo old","mode":"750"}`).OK()
	s.Exec("ln -s script link").OK()
	s.Write("script", "echo new")
	s.Exec("./script; stat -c %a script").Prints("new\n750\n")
	s.Write("link", "echo newer")
	s.Exec("./script; readlink link; ls -A").Prints("newer\nscript\nlink\nscript\n")
}

func TestWritesRespectReadOnlyFiles(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, s := range []*harness.Session{d.Session(), d.Create(strict)} {
		s.Exec("echo old > f; chmod 444 f; ln -s f link; echo shell > f").Complains("Permission denied")
		s.Do("PUT /files", `{"path":"f","content":"json"}`).Refused(403, api.CodePermissionDenied, ": f")
		s.Do("PUT /files/raw?path=link", "raw").Refused(403, api.CodePermissionDenied, ": link")
		s.Exec("cat f; ls -A").Prints("old\nf\nlink\n")
		s.Do("PUT /files/raw?path=f&mode=444", "with a mode").OK()
		equal(t, "the file", s.Read("f"), "with a mode")
		check(t, s.API.UploadArchive(t.Context(), ".", tarOf(t, tarFile("f", "archived"))))
		equal(t, "the file", s.Read("f"), "archived")
	}
}

func TestWritesAreAtomic(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Write("f", "old")
	s.Exec("exec 3< f; (until [ -e go ]; do sleep 0.02; done; cat <&3 > seen; touch done) &").OK()
	s.Write("f", "new")
	s.Write("go", "")
	s.Until("test -e done")
	equal(t, "what an earlier reader sees", s.Read("seen"), "old")
}

func TestWriteOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := start(t, "SANDBOX_DISK_MB=8").Session()
	s.Write("f", "old")
	s.Exec("head -c 7000000 /dev/zero > filler").OK()
	s.Exec("head -c 2000000 /dev/zero >> filler").Complains("No space left on device")
	big := `{"path":"f","content":"` + strings.Repeat("x", 1<<20) + `"}`
	s.Do("PUT /files", big).Refused(507, api.CodeDiskFull)
	equal(t, "content", s.Read("f"), "old")
	s.Exec("rm filler; ls -A").Prints("f\n")
	s.Do("PUT /files", big).OK()
}
