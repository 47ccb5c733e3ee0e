package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestEntriesDescribeFiles(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("printf abc > a; chmod 640 a; mkdir -m 1777 d; ln -s a l; ln -s gone x; touch -h -d @86400 a d x").OK()
	at := time.Unix(86400, 0).UTC()
	want := []api.Entry{
		{Name: "a", Path: "./a", Size: 3, Mode: "640", Modified: at, Owner: "root"},
		{Name: "d", Path: "./d", IsDir: true, Mode: "1777", Modified: at, Owner: "root"},
		{Name: "l", Path: "./l", Size: 3, Mode: "640", Modified: at, Owner: "root", LinkTarget: "a"},
		{Name: "x", Path: "./x", Mode: "777", Modified: at, Owner: "root", LinkTarget: "gone"},
	}
	equal(t, "the listing", fmt.Sprint(s.List(".").Entries), fmt.Sprint(want))
	for _, entry := range want {
		equal(t, "stat", given(s.API.Stat(t.Context(), entry.Path))(t), entry)
	}
	equal(t, "the root", given(s.API.Stat(t.Context(), "/"))(t).IsDir, true)
	s.Do("GET /files/stat?path=gone", "").Refused(404, api.CodePathNotFound, "gone")

	s.Run("import os; os.mkdir('long'); [os.symlink('\\x01' * 4000, f'long/{i}') for i in range(400)]").OK()
	if long := s.List("long"); !long.Truncated || len(long.Entries) < 100 {
		t.Errorf("a listing too large to send has %d entries, and truncated is %v", len(long.Entries), long.Truncated)
	}
}

func TestMkdirAndMove(t *testing.T) {
	t.Parallel()
	s := start(t).Create(strict) // Its /tmp is another file system.
	move := func(source, destination string) harness.Reply {
		return s.Do("POST /files/move", fmt.Sprintf(`{"source":%q,"destination":%q}`, source, destination))
	}
	for _, mode := range []string{"700", "777"} {
		made := given(s.API.Mkdir(t.Context(), api.MkdirRequest{Path: "a/b", Mode: mode}))(t)
		equal(t, "the folder", fmt.Sprint(made.Path, " ", made.Mode, " ", made.Owner, " ", made.IsDir), "a/b 700 nobody true")
	}
	s.Exec("echo one > a/b/f; chmod 500 a/b/f a/b; touch -d @9 a/b/f; ln -s b/f a/link; echo two > g; mkdir empty; mkfifo empty/../pipe").OK()
	s.Do("POST /files/mkdir", `{"path":"g"}`).Refused(400, api.CodeNotADirectory)
	s.Do("POST /files/mkdir", `{"path":"/usr/x"}`).Refused(403, api.CodePermissionDenied)

	move("gone", "new/x").Refused(404, api.CodePathNotFound, "gone")
	move("g", "a").Refused(400, api.CodeIsDirectory, "g to a")
	move("g", "new/").Refused(400, api.CodeIsDirectory)
	move("a", "g").Refused(400, api.CodeNotADirectory)
	move("empty", "a").Refused(409, api.CodePathExists)
	move("a", "a/new/inside").Refused(400, api.CodeInvalidPath)
	move(".", "/tmp/all").Refused(400, api.CodeInvalidPath)
	s.Exec("mkdir -p /tmp/taken/x").OK()
	move("a", "/tmp/taken").Refused(409, api.CodePathExists)
	s.Exec("rm -r /tmp/taken").OK()
	move("pipe", "/tmp/pipe").Refused(400, api.CodeNotARegularFile)
	s.Exec("ls -A . a /tmp | xargs").Prints(".: a empty g pipe /tmp: a: b link\n")

	var moved api.Entry
	move("a/", "/tmp/deep/a").OK(&moved)
	equal(t, "the moved folder", fmt.Sprint(moved.Path, " ", moved.IsDir), "/tmp/deep/a true")
	s.Exec("test ! -e a && cd /tmp/deep/a && cat link && stat -c '%a %Y' b/f && stat -c %a b").Prints("one\n500 9\n500\n")
	move("g", "/tmp/deep/a/link").OK()
	move("/tmp/deep/a/link", "/tmp/h").OK()
	s.Exec("test ! -e g && cat /tmp/h /tmp/deep/a/b/f").Prints("two\none\n")
}

func TestTildeIsTheHome(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	for home, req := range map[string]api.CreateRequest{"/root": {}, "/tmp": strict, "/srv": {Env: map[string]string{"HOME": "/srv"}}} {
		s := d.Create(req)
		s.Write("~/notes.txt", "home")
		s.Write("./~", "odd")
		s.Write("~x/a", "odd")
		s.Exec("cat ~/notes.txt ./~ ./~x/a").Prints("homeoddodd")
		equal(t, "a moved file", given(s.API.Move(t.Context(), api.MoveRequest{Source: "~/notes.txt", Destination: "~/a/b"}))(t).Path, "~/a/b")
		equal(t, "a listing", s.List("~/a").Entries[0].Path, "~/a/b")
		s.Send(api.ExecRequest{Command: "pwd; ls a", Workdir: "~"}).Prints(home + "\nb\n")
		equal(t, "a cell's folder", notebook{t, s, "n"}.send(api.RunRequest{Code: "print(open('b').read())", Workdir: "~/a"}).Stdout, "home\n")
	}
}

// changes gives what a watch reports up to the making of the folder end, without repeats.
func changes(t *testing.T, s *harness.Session, w *client.Watcher) string {
	t.Helper()
	s.Exec("mkdir w/end; rmdir w/end").OK()
	var seen []string
	for {
		event := given(w.Next())(t)
		line := fmt.Sprint(event.Type, " ", event.Path, map[bool]string{true: "/"}[event.IsDir])
		if line == "remove w/end/" {
			return strings.Join(seen, ", ")
		} else if event.Path != "w/end" && (len(seen) == 0 || seen[len(seen)-1] != line) {
			seen = append(seen, line)
		}
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("mkdir -p w/old outside/tree; touch outside/tree/leaf").OK()
	flat, deep := given(s.API.Watch(patiently(t), "w", false))(t), given(s.API.Watch(patiently(t), "w", true))(t)
	defer flat.Close()
	defer deep.Close()

	s.Exec("cd w; echo a > f; chmod 600 f; mv f g; rm g; mkdir old/in").OK()
	const inFolder = "create w/f, write w/f, chmod w/f, rename w/f, create w/g, remove w/g"
	equal(t, "in the folder", changes(t, s, flat), inFolder)
	equal(t, "below it", changes(t, s, deep), inFolder+", create w/old/in/")
	check(t, flat.Close())
	equal(t, "the next end", given(deep.Next())(t).Path+given(deep.Next())(t).Path, "w/endw/end")

	for _, step := range [][2]string{
		{"mv outside w/new", "create w/new/, create w/new/tree/, create w/new/tree/leaf"},
		{"mv w/new w/moved", "rename w/new/, create w/moved/, create w/moved/tree/, create w/moved/tree/leaf"},
		{"echo >> w/moved/tree/leaf", "write w/moved/tree/leaf"},
		{"mv w/moved out", "rename w/moved/"},
		{"echo >> out/tree/leaf", ""},
	} {
		s.Exec(step[0]).OK()
		equal(t, step[0], changes(t, s, deep), step[1])
	}
}

func TestWatchHidesHowFilesAreWritten(t *testing.T) {
	t.Parallel()
	s := start(t).Session()
	s.Exec("mkdir w; touch file").OK()
	s.Do("GET /files/watch?path=gone", "").Refused(404, api.CodePathNotFound)
	s.Do("GET /files/watch?path=file", "").Refused(400, api.CodeNotADirectory)
	w := given(s.API.Watch(patiently(t), "w", false))(t)
	defer w.Close()
	s.Write("w/a", "new")
	equal(t, "a new file", changes(t, s, w), "create w/a, write w/a")
	s.Write("w/a", "again")
	equal(t, "an old one", changes(t, s, w), "write w/a")

	s.Exec("rm -r w").OK()
	equal(t, "its file", given(w.Next())(t), api.FileEvent{Type: api.FileRemoved, Path: "w/a"})
	equal(t, "the folder", given(w.Next())(t), api.FileEvent{Type: api.FileRemoved, Path: "w", IsDir: true})
	equal(t, "then", errorOf(w.Next()), io.EOF)

	w = given(s.API.Watch(patiently(t), "/workspace", false))(t)
	defer w.Close()
	s.Delete()
	if code := api.CodeOf(errorOf(w.Next())); code != api.CodeSessionNotFound && code != api.CodeSessionEnded {
		t.Errorf("a watch of a deleted session ends with %q", code)
	}
}
