package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// salesFolder makes a folder that only root can read.
func salesFolder(t *testing.T, rows string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/2024", 0o700))
	check(t, os.WriteFile(dir+"/2024/rows.csv", []byte(rows), 0o600))
	return dir
}

// datasetCLI runs a dataset command that must succeed.
func datasetCLI(t *testing.T, d *harness.Daemon, args ...string) harness.Outcome {
	t.Helper()
	outcome := d.Invoke(harness.Invocation{Args: append([]string{"dataset"}, args...)})
	if outcome.Code != 0 {
		t.Fatalf("dataset %v: %+v", args, outcome)
	}
	return outcome
}

func withSales(req api.CreateRequest) api.CreateRequest {
	req.Datasets = []string{"sales"}
	return req
}

func TestADataSetIsReadOnlyInEveryProfile(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	from, hostFile := salesFolder(t, "rows\n"), filepath.Join(salesFolder(t, "of the host"), "2024/rows.csv")
	const largeMB = 320 // more than the limit of a lean session's cgroup
	check(t, errors.Join(
		os.WriteFile(from+"/large", nil, 0o600), os.Truncate(from+"/large", largeMB<<20), syscall.Mknod(from+"/socket", syscall.S_IFSOCK|0o777, 0),
		os.Symlink("2024/rows.csv", from+"/latest"), os.Symlink(hostFile, from+"/out"),
	))
	contains(t, "the notices", datasetCLI(t, d, "add", "sales", from).Stderr, "socket is left out", "out is a link out of the set")
	check(t, os.RemoveAll(from))

	const tamper = `cd /data/sales; for change in 'touch new' 'rm latest' 'chmod 666 large' 'truncate -s 0 large' 'mv 2024 2025' 'ln large /tmp/hard' \
		'mount -o remount,rw /data/sales' 'umount -l /data/sales' 'cat out'; do $change 2>/dev/null && echo "$change"; done; cat latest; ls`
	const untouched = "rows\n2024\nlarge\nlatest\nout\n"
	d.Create(withSales(api.CreateRequest{Profile: api.ProfileStrict, MemoryMB: 128})).Exec("id -u; " + tamper).Prints("65534\n" + untouched)
	machine := d.Create(withSales(api.CreateRequest{Profile: api.ProfileFull, MemoryMB: 128}))
	machine.Write("/tmp/tamper", tamper)
	machine.As("user").Exec("cat /data/sales/latest; sudo sh /tmp/tamper").Prints("rows\n" + untouched)
	s := d.Create(withSales(lean))
	s.Exec(tamper).Prints(untouched)
	equal(t, "a file call", s.Read("/data/sales/latest"), "rows\n")
	equal(t, "a write", api.CodeOf(s.API.WriteFile(t.Context(), "/data/sales/new", nil)), api.CodePermissionDenied)
	d.Create(lean).Exec("test ! -e /data").OK()

	// Out of the host's cache, its pages are charged to the session that reads them.
	evict(t, given(filepath.Glob(d.StateDir + "/datasets/sales/*/large"))(t)[0])
	s.Run(`import mmap
f = open("/data/sales/large", "rb")
print(mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ).find(b"x"), sum(map(len, iter(lambda: f.read(1 << 20), b""))) >> 20)`).Prints(fmt.Sprintln(-1, largeMB))
	if usage := given(s.API.Get(t.Context()))(t).Usage; usage.MemoryBytes > 128<<20 || usage.DiskBytes > 1<<20 {
		t.Errorf("after reading a set the session uses %+v", usage)
	}

	var ran api.OneShotResult
	d.Do("POST /run", `{"code":"print(open('/data/sales/latest').read())","datasets":["sales"],"memory_mb":128}`).OK(&ran)
	equal(t, "a one-shot run", ran.Stdout, "rows\n\n")
	script := strings.NewReader(`import os; print(os.listdir("/data/sales/2024"))`)
	listed := d.Invoke(harness.Invocation{Args: []string{"run", "--memory", "128", "--datasets", "sales", "-"}, Env: callerEnv(d), Stdin: script})
	equal(t, "a run from the command line", listed, harness.Outcome{Stdout: "['rows.csv']\n"})

	check(t, os.Symlink(d.StateDir, d.Dir+"/link"))
	token := filepath.Join(salesFolder(t, "a-token"), "2024/rows.csv")
	home := t.TempDir()
	check(t, errors.Join(os.Mkdir(home+"/.docker", 0o700), os.WriteFile(home+"/.docker/config.json", []byte("{}"), 0o600)))
	for path, want := range map[string]string{
		home:  "the registry credentials",
		d.Dir: "the state folder", d.Dir + "/link/snapshots": "the state folder", d.RunDir: "folder", filepath.Dir(token): "the token file",
	} {
		outcome := d.Invoke(harness.Invocation{Args: []string{"dataset", "add", "secrets", path}, Env: []string{"LLM_SANDBOX_TOKEN_FILE=" + token, "HOME=" + home}})
		equal(t, "the exit code for "+path, outcome.Code, 1)
		contains(t, "the refusal of "+path, outcome.Stderr, "overlaps", want)
	}
	contains(t, "the refusal of a user", d.Invoke(harness.Invocation{Args: []string{"dataset", "ls"}, UID: 65534}).Stderr, "sudo")
}

func evict(t *testing.T, path string) {
	t.Helper()
	f := given(os.Open(path))(t)
	defer f.Close()
	check(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func TestADataSetOutlastsCheckpointsUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	d := harness.New(t)
	datasetCLI(t, d, "add", "sales", salesFolder(t, "first"))
	d.Start()
	team := d.Key("team", "--datasets", "sales")
	d.Key("other").Do("POST /sessions", `{"datasets":["sales"]}`).Refused(403, api.CodeNotAllowed, "sales", "--datasets")
	versions := func() int { return len(given(filepath.Glob(d.StateDir + "/datasets/*/*/2024"))(t)) }

	// The context holds the file open and mapped, and has its working folder in the set.
	reads := func(s *harness.Session, want string) {
		t.Helper()
		notebook{t, s, "main"}.gives("m[:], os.pread(f.fileno(), 9, 0), open('rows.csv', 'rb').read()", fmt.Sprintf("(b'%s', b'%[1]s', b'%[1]s')", want))
	}
	source := team.Create(withSales(lean))
	notebook{t, source, "main"}.gives("import mmap, os; os.chdir('/data/sales/2024'); f = open('rows.csv'); m = mmap.mmap(f.fileno(), 0, prot=1); len(m)", "5")
	snapshot := snapshotOf(t, team, source)
	source.Do("POST /hibernate", "").OK()

	d.EditKey("update", "team", "--datasets", "none")
	source.Do("POST /exec", `{"command":"true"}`).Refused(403, api.CodeNotAllowed, "sales")
	tryFork(team, snapshot).Refused(403, api.CodeNotAllowed, "sales")
	d.EditKey("update", "team", "--datasets", "sales")

	contains(t, "the reply", datasetCLI(t, d, "add", "sales", salesFolder(t, "second")).Stdout, "Replaced sales")
	d.Restart()
	team = d.WithToken(team.Token)
	source, fork, fresh := team.Attach(source.ID), forkOf(team, snapshot), team.Create(withSales(lean))
	reads(source, "first")
	reads(fork, "first")
	equal(t, "the file of a new session", fresh.Read("/data/sales/2024/rows.csv"), "second")
	var list struct {
		Datasets []struct{ Sessions []string }
	}
	check(t, json.Unmarshal([]byte(datasetCLI(t, d, "ls", "--json").Stdout), &list))
	equal(t, "the sessions in the list", fmt.Sprint(list.Datasets), fmt.Sprintf("[{[%s %s %s]}]", source.ID, fork.ID, fresh.ID))
	contains(t, "the old versions in the list", datasetCLI(t, d, "ls").Stdout, "1 (1 KB)")

	source.Do("POST /hibernate", "").OK()
	fresh.Delete()
	equal(t, "the sessions that still run with the set", datasetCLI(t, d, "rm", "sales").Stdout, fork.ID+"\n")
	contains(t, "the list after a removal", datasetCLI(t, d, "ls").Stdout, "(removed)")
	contains(t, "the snapshots", given(d.Operate("snapshot", "ls"))(t), "sales/", "unusable: the operator has removed data set sales")
	team.Do("POST /sessions", `{"datasets":["sales"]}`).Refused(404, api.CodeDatasetNotFound, "sales")
	datasetCLI(t, d, "add", "sales", salesFolder(t, "third"))
	given(d.Operate("clean"))(t)
	equal(t, "the versions on the disk", versions(), 2)
	reads(fork, "first")
	source.Do("POST /exec", `{"command":"true"}`).Refused(404, api.CodeDatasetNotFound, "removed data set sales")
	tryFork(team, snapshot).Refused(404, api.CodeDatasetNotFound, "removed data set sales")

	fork.Delete()
	given(d.Operate("clean"))(t)
	equal(t, "the versions on the disk", versions(), 1)
	d.Stop()
	given(d.Operate("clean", "--all"))(t)
	equal(t, "the versions after clean --all", versions(), 1)
	contains(t, "the list without a daemon", datasetCLI(t, d, "ls").Stdout, "sales", "1 KB")
	d.Start()
}
