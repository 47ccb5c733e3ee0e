package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/crane"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

var full = api.CreateRequest{Profile: api.ProfileFull}

func TestFullIsAnOrdinaryMachine(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t), "SANDBOX_MAX_DISK_MB=3000").Create(full)
	got := given(s.API.Get(t.Context()))(t)
	equal(t, "the session", fmt.Sprint(got.Profile, got.MemoryMB, got.DiskMB), "full2048 3000")
	s.Exec(`[[ -n $BASH_VERSION ]] && echo "$(id -un) $USER $HOME"`).Prints("root root /root\n")
	s.Exec("useradd -m -G user ada && touch hers && chown ada:user hers && su ada -c 'id -Gn; echo >> hers'").Prints("ada user\n")
	s.Exec("chmod 0 hers && cat hers").Prints("\n")

	user := s.As("user")
	user.Exec(`echo "$(id -un) $USER $HOME"; stat -c %U ~ ~/.bashrc; touch made; echo to > /dev/stdout`).Prints("user user /home/user\nuser\nuser\nto\n")
	user.Exec("touch /etc/mine").Complains("Permission denied")
	user.Exec("grep ^CapEff /proc/self/status").Prints("CapEff:\t0000000000000000\n")
	user.Exec(`sudo sh -c 'touch /etc/mine; echo "$(id -un) $HOME $DEBIAN_FRONTEND"'; sudo -u ada id -un`).Prints("root /root noninteractive\nada\n")
	s.As("ada").Exec("sudo -n true").Complains("password")
	s.As("1000").Run("import getpass, os; print(getpass.getuser(), os.getresuid(), os.path.expanduser('~'))").Prints("user (1000, 1000, 1000) /home/user\n")
	equal(t, "a process's end", awaitEnd(t, background(t, user.API, "exit $(( $(id -u) / 10 ))")), "exited 100")
	openConsole(t, user.API).types("echo $(id -un) $(stat -c %U $(tty)) $(sudo id -u)\n", "user user 0")
	notebook{t, user, "theirs"}.gives("import os; os.getuid()", "1000")
	s.Do("POST /run", `{"context":"theirs","code":"1"}`).Refused(409, api.CodeContextConflict, "runs as user")

	s.Exec("rm -r /workspace").OK()
	user.Exec("touch again").OK()
	s.Do("POST /exec", `{"command":"true","user":"nobody-here"}`).Refused(400, api.CodeUnknownUser, "nobody-here", "useradd")
	s.Do("GET /files/list?user=nobody-here", "").Refused(400, api.CodeUnknownUser)
	s.Do("POST /exec", `{"command":"true","user":"user:root"}`).Refused(422, api.CodeInvalidRequest, "user")
	s.Exec(": > /etc/passwd").OK()
	s.Exec("id -u").Prints("0\n")
}

func TestFullHasNoCapabilityBeyondFilesAndUsers(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(full)
	s.Exec("awk '/^Cap(Prm|Eff|Bnd)/ { print $2 }' /proc/self/status | uniq").Prints("00000000a00405fb\n")
	for _, command := range []string{"mknod null c 1 3", "unshare --user true", "unshare --net true", "hostname other", "chroot / mount -t tmpfs none /mnt"} {
		if result := s.As("user").Exec("sudo " + command); result.ExitCode == 0 || result.ExitCode == 127 {
			t.Errorf("%s: %+v", command, result.Result)
		}
	}
	s.Run("import socket; socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)").Complains("Error")
	for _, file := range []string{"/proc/1/exe", "/.llm-sandbox/link/new", "/etc/hosts"} {
		s.Exec(": >> " + file).Complains(file)
	}
}

// The sizes are the default profile's, which these tests are written for.
func TestFullHoldsHostileCode(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"host": TestNothingOfTheHost, "loopback": TestLoopbackOnly, "apart": TestSessionsAreApart, "limits": TestHostLimits,
		"memory": TestTooMuchMemoryKillsTheOffender, "background memory": TestGreedyBackgroundJobIsKilled, "huge read": TestOneHugeRead,
		"processes": TestProcessLimit, "bomb": TestForkBomb, "background bomb": TestForkBombInTheBackground, "threads": TestTwoThousandThreads,
		"disks": TestFullDisks, "deadline": TestDeadline, "link": TestJunkOnTheLink, "paths": TestPathsResolveInTheSandbox,
		"network": TestNetworkIsThePublicInternetAlone,
	} {
		t.Run(name, func(t *testing.T) {
			harness.Preset(t, "SANDBOX_PROFILE=full", "SANDBOX_MEMORY_MB=512", "SANDBOX_MAX_DISK_MB=1")
			test(t)
		})
	}
}

func TestFileCallsActAsTheirUser(t *testing.T) {
	t.Parallel()
	s := start(t).Create(full)
	user := s.As("user")
	user.Write("~/new/note", "theirs")
	given(user.API.Mkdir(t.Context(), api.MkdirRequest{Path: "folder"}))(t)
	s.Exec("stat -c %U:%G /home/user/new /home/user/new/note folder").Prints("user:user\nuser:user\nuser:user\n")

	s.Exec("echo secret > private; chmod 600 private; groupadd team; usermod -aG team user; echo old > shared; chown root:team shared; chmod 660 shared").OK()
	for _, route := range []string{"GET /files?path=private", "GET /files/raw?path=private", "GET /archive?path=.", "GET /files/list?path=/root",
		"GET /files/watch?path=/root", "PUT /files/raw?path=private&mode=644", "PUT /files/raw?path=/etc/new", "DELETE /files?path=/etc/passwd"} {
		s.Do(route+"&user=user", "").Refused(403, api.CodePermissionDenied)
	}
	s.Do("PUT /files?user=user", `{"path":"/etc/new","content":""}`).Refused(403, api.CodePermissionDenied)
	s.Do("POST /files/move", `{"source":"/etc/passwd","destination":"mine","user":"user"}`).Refused(403, api.CodePermissionDenied)

	// A write keeps the owner, whoever makes it.
	user.Write("shared", "new")
	s.Write("/home/user/new/note", "root's words")
	s.Exec("stat -c '%U:%G %a' shared /home/user/new/note; cat shared").Prints("root:team 660\nuser:user 644\nnew")
	s.Exec("echo > /tmp/open; chmod 666 /tmp/open; echo > note").OK()
	user.Write("/tmp/open", "in a sticky folder")
	given(s.API.Move(t.Context(), api.MoveRequest{Source: "folder", Destination: "/dev/shm/folder"}))(t)
	s.Exec("stat -c %U /tmp/open /dev/shm/folder; ls -A /tmp | xargs; cat /tmp/open").Prints("root\nuser\n.keep open\nin a sticky folder")
	var archive bytes.Buffer
	entries := tar.NewWriter(&archive)
	check(t, entries.WriteHeader(&tar.Header{Name: "note", Mode: 0o600}))
	check(t, entries.Close())
	check(t, s.API.UploadArchive(t.Context(), "/home/user/new", bytes.NewReader(archive.Bytes())))
	check(t, user.API.UploadArchive(t.Context(), ".", &archive)) // It cannot write to root's file, and takes its place.
	s.Exec("stat -c '%U %s' /home/user/new/note note").Prints("user 0\nuser 0\n")
}

func TestOnlyTheFullProfileHasUsers(t *testing.T) {
	t.Parallel()
	d := start(t)
	for _, s := range []*harness.Session{d.Session(), d.Create(strict)} {
		for _, route := range []string{"POST /exec", "POST /run", "POST /processes", "PUT /files", "POST /files/mkdir"} {
			s.Do(route, `{"command":"true","code":"","path":"a","content":"","user":"root"}`).Refused(400, api.CodeNotSupported, "user", "full")
		}
		s.Do("GET /files/list?user=root", "").Refused(400, api.CodeNotSupported, "full")
		refusedAs(t, "a terminal", errorOf(s.API.As("root").OpenTerminal(t.Context(), api.TerminalSize{})), api.CodeNotSupported)
	}
	d.Do("POST /run", `{"code":"","user":"user"}`).Refused(400, api.CodeNotSupported, "full")
	var once api.OneShotResult
	d.Do("POST /run", `{"profile":"full","user":"user","code":"open('/home/user/in', 'a').write('!')",
		"files":[{"path":"~/in","content":"hi"}],"outputs":["~/in"]}`).OK(&once)
	equal(t, "a one-shot's output", fmt.Sprint(once.Files), "[{~/in hi! utf-8 false 3}]")
}

func TestEachUserGetsAWarmPythonOfTheirOwn(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t), "SANDBOX_PYTHON_PRELOAD=numpy")
	s := d.Create(full)
	user := s.As("user")
	warmUp(t, d, s)
	warmUp(t, d, user)
	const who = `import numpy, os, site; print(os.getresuid(), os.getresgid(), os.getgroups(), site.getusersitepackages()[:10])`
	command := "python3 -c '" + who + "'"
	ranAs := func(s *harness.Session, command, want string, warm bool) {
		t.Helper()
		eventually(t, "a spare for "+command, func() bool { s.Exec(command).Prints(want); return ranWarm(d) == warm })
	}
	const asUser = "(1000, 1000, 1000) (1000, 1000, 1000) [1000] /home/user\n"
	ranAs(user, command, asUser, true)
	ranAs(s, command, "(0, 0, 0) (0, 0, 0) [] /root/.loc\n", true)
	// A program that changes its user finds the client, which must not give it the call's own.
	ranAs(s, "HOME=/root setpriv --reuid=user --regid=user --init-groups "+command, strings.Replace(asUser, "/home/user", "/root/.loc", 1), false)

	s.Exec("groupadd -g 77 team && usermod -aG team user").OK()
	user.Run("import os; print(sorted(os.getgroups()))").Prints("[77, 1000]\n")
	// The script is in its call's cgroup, and so ends with it.
	warmUp(t, d, user)
	user.ExecFor(1, "python3 -c 'import numpy, os; os.system(\"setsid sleep 605\")'").Ends(api.StatusTimedOut, 124)
	s.Exec("pgrep -f 'sleep 60[5]'").Ends(api.StatusExited, 1)

	for _, name := range []string{"a", "b", "c"} {
		s.Exec("useradd -m " + name).OK()
		warmUp(t, d, s.As(name))
	}
	s.Until("test \"$(ps -C python3 -o user= | sort -u | xargs)\" = 'a b c'")
}

func TestTheDefaultUsersFirstScriptIsWarm(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_PYTHON_PRELOAD=numpy", "SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0")
	asUser := api.CreateRequest{Profile: api.ProfileFull, DefaultUser: "user"}
	d.Create(asUser)
	d.Create(asUser) // Now the pool keeps this kind too.
	eventually(t, "a warm pool", func() bool { return d.Status().PoolWarm == 2 })
	s := d.Create(asUser)
	s.Exec(`bash -lc 'python3 -c "import numpy, os; print(os.getuid(), os.environ[\"HOME\"])"'`).Prints("1000 /home/user\n")
	equal(t, "whether it ran warm", ranWarm(d), true)
	s.As("root").Exec("id -un").Prints("root\n")

	t.Log("file calls and contexts have it too, also after a hibernation and a restart")
	given(s.API.Hibernate(t.Context()))(t)
	d.Restart()
	s.Write("~/own", "")
	shellContext{t, s, "main"}.run("id -un; stat -c %U /home/user/own").Prints("user\nuser\n")

	t.Log("an account that does not exist yet can be added")
	early := d.Create(api.CreateRequest{Profile: api.ProfileFull, DefaultUser: "later"})
	early.Do("POST /exec", `{"command":"true"}`).Refused(400, api.CodeUnknownUser, "later", "useradd")
	early.As("root").Exec("useradd later").Prints("")
	early.Exec("id -un").Prints("later\n")

	snapshot := snapshotOf(t, d, s)
	copied := d.Create(api.CreateRequest{Snapshot: snapshot})
	copied.Exec("id -un").Prints("user\n")
	equal(t, "a copy's default user", given(copied.API.Get(t.Context()))(t).DefaultUser, "user")
	d.Do("POST /sessions", `{"snapshot":"`+snapshot+`","default_user":"root"}`).Refused(422, api.CodeInvalidRequest, "default_user")
	d.Do("POST /sessions", `{"default_user":"user"}`).Refused(400, api.CodeNotSupported, "default_user", "full")
}

func TestFullSurvivesCheckpoints(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_PYTHON_PRELOAD=numpy", "SANDBOX_PROFILE=full", harness.WithTemplates)
	d.AwaitTemplate()
	s := d.Create(api.CreateRequest{Shell: "sh"})
	sh := shellContext{t, s.As("user"), "main"}
	sh.run("kept=yes").Prints("")
	copied := d.Create(api.CreateRequest{Snapshot: snapshotOf(t, d, s)})
	given(s.API.Hibernate(t.Context()))(t)
	for _, each := range []*harness.Session{s, copied} {
		shellContext{t, each.As("user"), "main"}.run("echo $kept $(sudo id -u)").Prints("yes 0\n")
		each.Exec("echo $0").Prints("sh\n")
	}
}

func TestOperatorChoosesProfilesAndDefaults(t *testing.T) {
	t.Parallel()
	d := start(t, "SANDBOX_PROFILE=full", "SANDBOX_MEMORY_MB=200", "SANDBOX_CPUS=0.5")
	s := d.Session()
	got := given(s.API.Get(t.Context()))(t)
	equal(t, "the defaults", fmt.Sprint(got.Profile, got.MemoryMB, got.CPUs), "full200 0.5")
	snapshot := snapshotOf(t, d, s)

	d.Set("SANDBOX_PROFILE=default", "SANDBOX_ALLOWED_PROFILES=Default")
	d.Restart()
	for _, route := range []string{"POST /sessions", "POST /run"} {
		for _, body := range []string{`"profile":"full"`, `"snapshot":"` + snapshot + `"`} {
			d.Do(route, `{"code":"",`+body+`}`).Refused(400, api.CodeProfileNotAllowed, "full", "SANDBOX_ALLOWED_PROFILES")
		}
	}
	var once api.OneShotResult
	d.Do("POST /run", `{"code":"import os; print(os.getuid())"}`).OK(&once)
	equal(t, "a one-shot's user", once.Stdout, "65534\n")

	d.Stop()
	d.Set("SANDBOX_ALLOWED_PROFILES=strict,full")
	if d.TryStart() == nil {
		t.Error("it started with a default that is not allowed")
	}
	contains(t, "the log", d.Log(), "SANDBOX_PROFILE is default")
	d.Set("SANDBOX_ALLOWED_PROFILES")
	d.Start()
}

func TestAnImagesUserIsTheDefault(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	reference := host + "/user:latest"
	harness.PushBareImage(t, reference)
	options := []crane.Option{crane.Insecure, crane.WithAuth(&authn.Basic{Username: harness.RegistryUser, Password: harness.RegistryPassword})}
	image := given(mutate.Config(given(crane.Pull(reference, options...))(t), v1.Config{User: "1234:55"}))(t)
	check(t, crane.Push(image, reference, options...))
	d := start(t, "SANDBOX_ALLOWED_IMAGES="+reference, credentials(t, host, harness.RegistryPassword))
	for profile, want := range map[api.Profile]string{api.ProfileFull: "1234", api.ProfileDefault: "0"} {
		s := d.Create(api.CreateRequest{Image: reference, Profile: profile})
		check(t, s.API.Upload(t.Context(), "made", io.MultiReader()))
		equal(t, "the owner of a new file", given(s.API.Stat(t.Context(), "made"))(t).Owner, want)
		if profile == api.ProfileFull {
			s.As("user").Write("~/note", "")
			contains(t, "the rules of sudo", s.As("root").Read("/etc/sudoers.d/llm-sandbox"), "\n#1234 ALL", "\nuser ALL")
		}
	}
}
