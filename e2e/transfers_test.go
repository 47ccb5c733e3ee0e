package e2e

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

type tarEntry struct {
	tar.Header
	content string
}

func tarFile(name, content string) tarEntry { return tarEntry{tar.Header{Name: name}, content} }

func tarLink(kind byte, name, target string) tarEntry {
	return tarEntry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

// tarOf makes an archive whose files belong to a user that no sandbox has.
func tarOf(t *testing.T, entries ...tarEntry) *bytes.Buffer {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		entry.Size, entry.Mode, entry.Uid, entry.Gid = int64(len(entry.content)), cmp.Or(entry.Mode, 0o644), 4242, 4242
		check(t, w.WriteHeader(&entry.Header))
		given(io.WriteString(w, entry.content))(t)
	}
	check(t, w.Close())
	return &archive
}

func drained(t *testing.T, body io.ReadCloser) string {
	t.Helper()
	defer body.Close()
	return string(given(io.ReadAll(body))(t))
}

func TestRawFilesKeepDaemonMemoryFlat(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Session()
	live, before := unbuffered(t, d, s), d.PeakMB()
	sent, received := sha256.New(), sha256.New()
	check(t, live.Upload(patiently(t), "new/big", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 100<<20), sent), client.WithMode(0o750)))
	s.Exec("stat -c '%s %a' new/big").Prints("104857600 750\n")
	body := given(live.Download(patiently(t), "new/big"))(t)
	defer body.Close()
	given(io.Copy(received, body))(t)
	equal(t, "checksum", fmt.Sprintf("%x", received.Sum(nil)), fmt.Sprintf("%x", sent.Sum(nil)))
	d.ExpectPeakBelow(before + 31)

	// A file that is cut short under a download must not pass for whole.
	body = given(live.Download(patiently(t), "new/big"))(t)
	defer body.Close()
	s.Exec(": > new/big").OK()
	if n, err := io.Copy(io.Discard, body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a download of a file that shrank gave %d bytes and %v", n, err)
	}
}

func TestRawRangesAndDelete(t *testing.T) {
	t.Parallel()
	s, ctx := start(t).Session(), t.Context()
	s.Write("f", "0123456789")
	for header, want := range map[string]string{
		"bytes=2-4": "206 234 bytes 2-4/10", "bytes=8-": "206 89 bytes 8-9/10", "bytes=8-99": "206 89 bytes 8-9/10",
		"bytes=-3": "206 789 bytes 7-9/10", "bytes=-99": "206 0123456789 bytes 0-9/10", "bytes=0-1,4-5": "200 0123456789 ",
	} {
		reply := s.Do("GET /files/raw?path=f", "", "Range: "+header)
		equal(t, header, fmt.Sprint(reply.Status, " ", reply.Body, " ", reply.Header.Get("Content-Range")), want)
	}
	equal(t, "the client's range", drained(t, given(s.API.DownloadRange(ctx, "f", 1, 2))(t)), "12")
	refusedAs(t, "a range beyond the end", errorOf(s.API.DownloadRange(ctx, "f", 10, 1)), api.CodeRangeNotSatisfiable)
	refusedAs(t, "a device", errorOf(s.API.Download(ctx, "/dev/zero")), api.CodeNotARegularFile)
	check(t, s.API.Upload(ctx, "f", strings.NewReader("")))
	equal(t, "an empty file", drained(t, given(s.API.Download(ctx, "f"))(t)), "")

	s.Exec("mkdir -p d/e kept; touch kept/file; ln -s kept link; ln -s ../kept d/link").OK()
	refusedAs(t, "a folder", s.API.Remove(ctx, "d"), api.CodeIsDirectory)
	refusedAs(t, "the root", s.API.RemoveAll(ctx, "/"), api.CodeInvalidPath)
	check(t, errors.Join(s.API.Remove(ctx, "f"), s.API.RemoveAll(ctx, "link/"), s.API.RemoveAll(ctx, "d")))
	refusedAs(t, "a second delete", s.API.Remove(ctx, "f"), api.CodePathNotFound)
	s.Exec("find . -mindepth 1").Prints("./kept\n./kept/file\n")
}

func TestFailedUploadLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(api.CreateRequest{DiskMB: 8})
	live := unbuffered(t, d, s)
	s.Write("f", "old")

	body, feed := io.Pipe()
	ended := make(chan error, 1)
	go func() { ended <- live.Upload(t.Context(), "f", body) }()
	given(feed.Write(make([]byte, 1<<20)))(t)
	s.Until("test -s .llm-sandbox-*")
	feed.CloseWithError(io.ErrClosedPipe)
	if <-ended == nil {
		t.Error("an upload that broke off succeeded")
	}
	s.Until(`test "$(ls -A)" = f`)

	big := strings.Repeat("x", 10<<20)
	refusedAs(t, "a file beyond disk_mb", live.Upload(patiently(t), "f", strings.NewReader(big)), api.CodeDiskFull)
	refusedAs(t, "an archive beyond it", live.UploadArchive(patiently(t), ".", tarOf(t, tarFile("f", big))), api.CodeDiskFull)
	cut := io.LimitReader(tarOf(t, tarFile("f", big)), 4096)
	refusedAs(t, "half an archive", live.UploadArchive(patiently(t), ".", cut), api.CodeInvalidArchive)
	s.Exec("ls -A; cat f").Prints("f\nold")
}

func TestArchivesBothWays(t *testing.T) {
	t.Parallel()
	s, ctx := start(t).Session(), t.Context()
	s.Write("p/kept", "kept")
	s.Write("p/a", "old")
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	given(tarOf(t,
		tarFile("./a", "new"), tarLink(tar.TypeSymlink, "soft", "a"), tarLink(tar.TypeLink, "hard", "./a"),
		tarEntry{Header: tar.Header{Name: "bin/", Mode: 0o555}}, tarEntry{tar.Header{Name: "bin/run", Mode: 0o4755}, "echo"},
	).WriteTo(w))(t)
	check(t, w.Close())
	check(t, s.API.UploadArchive(ctx, "p", &zipped))
	s.Exec("mkfifo p/fifo").OK()

	var got []string
	for entries := tar.NewReader(strings.NewReader(drained(t, given(s.API.DownloadArchive(ctx, "p"))(t)))); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		got = append(got, fmt.Sprintf("%s %o %s%s", entry.Name, entry.Mode, entry.Linkname, given(io.ReadAll(entries))(t)))
	}
	equal(t, "entries", strings.Join(got, ", "), "a 644 new, bin/ 555 , bin/run 755 echo, hard 644 new, kept 644 kept, soft 777 a")
	refusedAs(t, "an archive of a file", errorOf(s.API.DownloadArchive(ctx, "p/a")), api.CodeNotADirectory)
	refusedAs(t, "an archive of nothing", errorOf(s.API.DownloadArchive(ctx, "none")), api.CodePathNotFound)
	refusedAs(t, "junk", s.API.UploadArchive(ctx, "p", strings.NewReader("junk")), api.CodeInvalidArchive)
}

func TestArchiveNamesWhatItCannotRead(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("mkdir -p p/sub q/shut; seq 100000 > p/first; touch p/sub/secret; chmod 0 p/sub/secret q/shut").OK()
	s.Do("GET /archive?path=p", "").Refused(403, api.CodePermissionDenied, "/workspace/p/sub/secret")
	contains(t, "the client's error", fmt.Sprint(errorOf(s.API.DownloadArchive(t.Context(), "q"))), "/workspace/q/shut")
}

func TestUnpackingStopsWithItsCall(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	var entries []tarEntry
	for i := range 20_000 { // Deep, so that each is slow to make; compressed, they all reach the guest at once.
		entries = append(entries, tarFile(fmt.Sprint(strings.Repeat("d/", 45), i, "/"), ""))
	}
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	given(tarOf(t, append(entries, tarFile("last", ""))...).WriteTo(w))(t)
	check(t, w.Close())

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	ended := make(chan error, 1)
	go func() { ended <- s.API.UploadArchive(ctx, ".", &zipped) }()
	s.Until("test -d d")
	hangUp()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the hang-up", err)
	}
	s.Until("! ls -l /proc/1/fd | grep -q /workspace") // The guest holds the folder open while it unpacks.
	s.Exec("ls").Prints("d\n")
}

func TestArchiveStaysInItsFolder(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Write("outside/secret", "old")
	for name, entries := range map[string][]tarEntry{
		"dots":             {tarFile("../outside/new", "x")},
		"inner dots":       {tarFile("a/../../outside/new", "x")},
		"an absolute name": {tarFile("/workspace/outside/new", "x")},
		"a relative link":  {tarLink(tar.TypeSymlink, "up", "../outside"), tarFile("up/new", "x")},
		"an absolute link": {tarLink(tar.TypeSymlink, "far", "/workspace/outside"), tarFile("far/secret", "x")},
		"a hard link":      {tarLink(tar.TypeLink, "hard", "../outside/secret")},
	} {
		refusedAs(t, name, s.API.UploadArchive(t.Context(), "target", tarOf(t, entries...)), api.CodeInvalidArchive)
	}
	check(t, s.API.UploadArchive(t.Context(), "target", tarOf(t, tarLink(tar.TypeSymlink, "f", "../outside/secret"), tarFile("f", "x"))))
	s.Exec("ls -A . outside; cat outside/secret").Prints(".:\noutside\ntarget\n\noutside:\nsecret\nold")
}

// Both would change owners or users, which root cannot without capabilities.
func TestTarAndAptWorkWithoutCapabilities(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Write("foreign.tar", tarOf(t, tarFile("theirs", "text")).String())
	s.Exec("tar -xf foreign.tar && cat theirs").Prints("text")

	s.Write("greet/DEBIAN/control", "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@example.com>\nDescription: greets\n")
	s.Write("greet/usr/share/greeting", "hello")
	s.Exec(`set -e; mkdir mirror; dpkg-deb --build greet mirror/greet.deb; cd mirror
{ cat ../greet/DEBIAN/control; echo Filename: greet.deb; stat -c 'Size: %s' greet.deb; echo "SHA256: $(sha256sum greet.deb | cut -c -64)"; } > Packages
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] http://127.0.0.1:8000 ./' > /etc/apt/sources.list`).OK()
	background(t, s.API, "python3 -m http.server -b 127.0.0.1 -d mirror 8000")
	s.Until("curl -sf 127.0.0.1:8000/Packages")
	s.Exec("apt-get update && apt-get install -y greet").OK()
	equal(t, "the installed file", s.Read("/usr/share/greeting"), "hello")
}
