package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// lean has no warm Python, so it is quick to start and to store.
var lean = api.CreateRequest{MemoryMB: 128, DiskMB: 16}

// snapshotOf makes a snapshot that the end of the test deletes.
func snapshotOf(t *testing.T, d *harness.Daemon, s *harness.Session) string {
	t.Helper()
	var made api.Snapshot
	s.Do("POST /snapshots", "").OK(&made)
	c := d.Client()
	t.Cleanup(func() { check(t, c.DeleteSnapshot(context.Background(), made.SnapshotID)) })
	return made.SnapshotID
}

func forkOf(d *harness.Daemon, snapshot string) *harness.Session {
	return d.Create(api.CreateRequest{Snapshot: snapshot})
}

func tryFork(d *harness.Daemon, snapshot string) harness.Reply {
	return d.Do("POST /sessions", `{"snapshot":"`+snapshot+`"}`)
}

func storedAt(d *harness.Daemon, path ...string) string {
	return filepath.Join(d.StateDir, "snapshots", filepath.Join(path...))
}

func listedSnapshots(d *harness.Daemon) []api.SnapshotDetail {
	var list api.SnapshotList
	d.AdminDo("GET /snapshots", "").OK(&list)
	return list.Snapshots
}

func described(s *harness.Session) (info api.Session) {
	s.Do("GET ", "").OK(&info)
	return info
}

// evaluate runs code in a context, and gives what it prints.
func evaluate(t *testing.T, s *harness.Session, code string) string {
	t.Helper()
	result, err := s.API.Run(t.Context(), api.RunRequest{Code: code, Context: "main"})
	check(t, err)
	if result.ExitCode != 0 {
		t.Fatalf("%s: %+v", code, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// furnish gives a session a file, and a process that holds a word in its memory alone.
func furnish(s *harness.Session) {
	s.Write("kept", "a file")
	s.Exec(`mkfifo /tmp/ask /tmp/answer; word=remembered
		while read -r _ </tmp/ask; do echo $word >/tmp/answer; done >/dev/null 2>&1 &`).OK()
}

func isFurnished(s *harness.Session) {
	s.Exec("echo >/tmp/ask; cat /tmp/answer kept").Prints("remembered\na file")
}

func TestForksAreIndependentCopies(t *testing.T) {
	t.Parallel()
	d := start(t)
	source := d.Create(api.CreateRequest{MemoryMB: 400, CPUs: 1.5, TimeoutSeconds: 3000, Env: map[string]string{"A": "source", "B": "source"}})
	furnish(source)
	evaluate(t, source, "import os, random, numpy; seen = ['source']; random.random(), numpy.random.rand()")
	evaluate(t, source, "ballast = os.urandom(32 << 20)")
	source.Run("pass").OK() // The warm Python is up, with a child to spare.
	id := snapshotOf(t, d, source)
	source.Write("later", "")
	tooSmall := d.Do("POST /sessions", `{"snapshot":"`+id+`","memory_mb":64}`)
	equal(t, "the status of a fork that is too small", tooSmall.Status, 422)
	contains(t, "its refusal", tooSmall.Body, "memory_mb", "that the snapshot holds")

	first := d.Create(api.CreateRequest{Snapshot: id, TimeoutSeconds: 1000, Env: map[string]string{"B": "fork"}})
	second := d.Create(api.CreateRequest{Snapshot: id, TimeoutSeconds: 2000, MemoryMB: 600, CPUs: 1})
	d.Do("DELETE /snapshots/"+id, "").OK()
	tryFork(d, id).Refused(404, api.CodeSnapshotNotFound, id)

	all, drawn := []*harness.Session{first, second, source}, map[string]bool{}
	const draw = "print(random.random(), numpy.random.rand(), os.urandom(8).hex())"
	for i, s := range all {
		isFurnished(s)
		s.Exec("echo " + s.ID + " >>mine").OK()
		evaluate(t, s, fmt.Sprintf("seen.append(%q)", s.ID))
		for number := range strings.FieldsSeq(evaluate(t, s, draw) + " " + s.Run("import os, random, numpy;"+draw).OK().Stdout) {
			drawn[number] = true
		}
		info := described(s)
		equal(t, "the lifetime", info.ExpiresAt.Sub(info.CreatedAt), time.Duration(i+1)*1000*time.Second)
	}
	equal(t, "different random numbers", len(drawn), 6*len(all))
	equal(t, "inherited limits", first.Limits(), source.Limits())
	equal(t, "memory that was asked for", second.Limits().MemoryMB-source.Limits().MemoryMB, 200)
	equal(t, "CPUs that were asked for", second.Limits().CPUs, 1)
	first.Exec("echo $A $B; test ! -e later").Prints("source fork\n")
	for _, s := range all {
		equal(t, "a copy's file", s.Read("mine"), s.ID+"\n")
		equal(t, "a copy's variable", evaluate(t, s, "print(*seen)"), "source "+s.ID)
		s.Delete()
	}
}

func TestForkOfAStrictSessionStaysStrict(t *testing.T) {
	t.Parallel()
	d := start(t)
	source := d.Create(api.CreateRequest{MemoryMB: 128, DiskMB: 16, Profile: api.ProfileStrict})
	furnish(source)
	id := snapshotOf(t, d, source)
	user := source.Exec("id -u").OK().Stdout
	source.Delete()
	fork := forkOf(d, id)
	isFurnished(fork)
	fork.Exec("id -u").Prints(user)
	fork.Exec("touch /etc/new").Complains("/etc/new")
	fork.Exec("head -c 40M /dev/zero >big").Complains("No space")
	for _, change := range []string{`"profile":"default"`, `"disk_mb":32`, `"image":"other"`} {
		d.Do("POST /sessions", `{"snapshot":"`+id+`",`+change+`}`).Refused(422, api.CodeInvalidRequest)
	}
}

func TestCopiesHaveOnlyTheNetworkThatTheyAskFor(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	d := w.Start()
	public := tcp(harness.Public, 7)
	source := d.Create(api.CreateRequest{MemoryMB: 128, Network: true})
	awaitService(t, source)
	evaluate(t, source, fmt.Sprintf("import socket; held = socket.create_connection((%q, 7))", harness.Public))
	id := snapshotOf(t, d, source)
	expect(t, source, answered, public)

	offline := forkOf(d, id)
	expect(t, offline, unroutable, public)
	equal(t, "the source's connection in a fork", evaluate(t, offline,
		"held.settimeout(5)\ntry: held.send(b'x'); print(held.recv(1))\nexcept OSError: print('broken')"), "broken")

	online := d.Create(api.CreateRequest{Snapshot: snapshotOf(t, d, offline), Network: true, AllowHosts: []string{"public.example"}})
	for range 2 { // As a fork, and then woken.
		awaitService(t, online)
		fenced(t, w, online, harness.Private, harness.Other)
		address := online.Address()
		equal(t, "has the source's address", address == source.Address(), false)
		online.Run(`import socket; print(socket.create_connection(("public.example", 80)).getsockname()[0])`).Prints(address.String() + "\n")
		online.Do("POST /hibernate", "").OK()
		equal(t, "a hibernated session's address is leased", d.IsLeased(address), false)
	}
}

func TestDamagedCheckpointsAreRefusedByName(t *testing.T) {
	t.Parallel()
	d := start(t)
	s := d.Create(lean)
	furnish(s)
	id := snapshotOf(t, d, s)
	s.Do("POST /hibernate", "").OK()
	flip := func(content []byte) []byte { content[len(content)/2] ^= 1; return content }
	halve := func(content []byte) []byte { return content[:len(content)/2] }
	for name, use := range map[string]func() harness.Reply{
		id:   func() harness.Reply { return tryFork(d, id) },
		s.ID: func() harness.Reply { return s.Do("POST /exec", `{"command":"true"}`) },
	} {
		for _, file := range []string{"manifest.json", "checkpoint.img", "pages.img"} {
			path, aside := storedAt(d, name, file), filepath.Join(d.Dir, file)
			check(t, os.Rename(path, aside))
			use().Refused(409, api.CodeSnapshotDamaged, name)
			for _, damage := range []func([]byte) []byte{flip, halve} {
				content, err := os.ReadFile(aside)
				check(t, err)
				check(t, os.WriteFile(path, damage(content), 0o600))
				use().Refused(409, api.CodeSnapshotDamaged, name)
			}
			check(t, os.Rename(aside, path))
		}
	}
	isFurnished(s) // A refusal has destroyed nothing.

	manifest, err := os.ReadFile(storedAt(d, id, "manifest.json"))
	check(t, err)
	contains(t, "the manifest", string(manifest), `"version":1,`)
	check(t, os.WriteFile(storedAt(d, id, "manifest.json"), []byte(`{"version":3}`), 0o600))
	tryFork(d, id).Refused(502, api.CodeBackend, id, "format 3")
	contains(t, "the operator's list", listedSnapshots(d)[0].Problem, "format 3")
}

func TestSnapshotsAreBoundedAndPrivate(t *testing.T) {
	t.Parallel()
	d := harness.New(t, "SANDBOX_RECONCILE_SECONDS=1", "SANDBOX_NODE_ID=7c")
	d.Start()
	reload := func(setting string) {
		d.WriteEnv(setting)
		_, err := d.Admin().Reload(t.Context())
		check(t, err)
	}
	s := d.Create(api.CreateRequest{MemoryMB: 128, DiskMB: 64})
	s.Exec("head -c 30M /dev/urandom >big").OK()
	id := snapshotOf(t, d, s)
	equal(t, "the id's first digits", id[:2], "7c")
	for _, dir := range []string{storedAt(d), storedAt(d, id)} {
		info, err := os.Stat(dir)
		check(t, err)
		equal(t, "the mode of "+dir, info.Mode().Perm(), 0o700)
	}
	for _, method := range []string{"GET", "PUT", "POST"} {
		d.Do(method+" /snapshots/"+id, "").Refused(405, api.CodeMethodNotAllowed)
	}
	d.Do("GET /snapshots", "").Refused(404, api.CodeRouteNotFound)
	tryFork(d, "../runtimes").Refused(422, api.CodeInvalidRequest)
	listed := listedSnapshots(d)
	if len(listed) != 1 || listed[0].SnapshotID != id || listed[0].SessionID != s.ID || listed[0].SizeBytes < 30<<20 {
		t.Fatalf("the operator's list is %+v", listed)
	}

	// There is room for one more only once the first is gone. Its files count, and not its disk_mb.
	reload(fmt.Sprint("SANDBOX_SNAPSHOT_QUOTA_MB=", described(s).Usage.MemoryBytes>>20+30+15))
	s.Do("POST /snapshots", "").Refused(507, api.CodeDiskFull, "SANDBOX_SNAPSHOT_QUOTA_MB")
	s.Do("POST /hibernate", "").Refused(507, api.CodeDiskFull, "SANDBOX_SNAPSHOT_QUOTA_MB")
	d.AdminDo("DELETE /snapshots/"+id, "").OK()
	s.Do("POST /hibernate", "").OK()
	d.Do("DELETE /snapshots/"+s.ID, "") // Whatever the answer, a session's state is no snapshot.
	d.AdminDo("DELETE /snapshots/"+s.ID, "")
	equal(t, "snapshots listed", len(listedSnapshots(d)), 0)

	reload("SANDBOX_SNAPSHOT_SECONDS=2")
	id = snapshotOf(t, d, s)
	eventually(t, "the snapshot to expire", func() bool { return len(listedSnapshots(d)) == 0 })
	tryFork(d, id).Refused(404, api.CodeSnapshotNotFound, id)
	s.Exec("wc -c <big").Prints(fmt.Sprintln(30 << 20))
}

func TestCheckpointsPinTheirImage(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	name := host + "/pinned-by-checkpoint:1"
	marker, _ := harness.PushBareImage(t, name)
	d := start(t, "SANDBOX_IMAGE="+name, credentials(t, host, harness.RegistryPassword))
	c, err := containerd.New(d.Containerd.Address(), containerd.WithDefaultNamespace("llm-sandbox"))
	check(t, err)
	defer c.Close()

	source := d.Create(lean)
	id := snapshotOf(t, d, source)
	source.Delete()
	eventually(t, "the source's container to go", func() bool {
		_, err := c.ContainerService().Get(t.Context(), source.ID)
		return err != nil
	})
	// This returns once containerd has collected all that nothing holds.
	check(t, c.ImageService().Delete(t.Context(), name, images.SynchronousDelete()))
	equal(t, "the image's file in a fork", forkOf(d, id).Read("/marker"), marker)

	// A pin must not outlast its checkpoint, however that went. The leak check would find it.
	check(t, os.RemoveAll(storedAt(d, id)))
	_, err = d.Admin().Clean(t.Context())
	check(t, err)
}

// A snapshot of a hibernated session is taken while the wake is still loading its memory.
func TestAForkTooSmallForAWokenSessionIsRefused(t *testing.T) {
	d := start(t)
	s := d.Create(api.CreateRequest{MemoryMB: 1024})
	evaluate(t, s, "ballast = b'x' * (600 << 20)")
	s.Do("POST /hibernate", "").OK()
	id := snapshotOf(t, d, s)
	for _, megabytes := range []int{400, 599} {
		d.Do("POST /sessions", fmt.Sprintf(`{"snapshot":%q,"memory_mb":%d}`, id, megabytes)).Refused(422, api.CodeInvalidRequest, "memory_mb")
	}
}
