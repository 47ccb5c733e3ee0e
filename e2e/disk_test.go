package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestTheStateDiskKeepsItsFloor(t *testing.T) {
	t.Parallel()
	d := harness.New(t, oneCPU(t))
	check(t, syscall.Mount("tmpfs", d.StateDir, "tmpfs", 0, "size=640m"))
	defer func() { check(t, syscall.Unmount(d.StateDir, syscall.MNT_DETACH)) }()
	d.Start()
	defer d.Stop()
	filler := given(os.Create(filepath.Join(d.StateDir, "filler")))(t)
	defer filler.Close()
	leave := func(freeMB int64) {
		var disk syscall.Statfs_t
		check(t, syscall.Statfs(d.StateDir, &disk))
		check(t, syscall.Fallocate(int(filler.Fd()), 0, given(filler.Stat())(t).Size(), int64(disk.Bavail)*disk.Bsize-freeMB<<20))
	}

	neighbour := d.Create(api.CreateRequest{MemoryMB: 128})
	defer d.CheckNoLeaks()
	defer neighbour.Delete()
	neighbour.Exec("dd if=/dev/zero of=held bs=1M count=80").OK()
	leave(345)
	d.Do("POST /sessions", `{"disk_mb":1024}`).Refused(503, api.CodeNotReady, "state disk", "disk_mb")
	d.Do("GET /readyz", "").OK()

	t.Log("the session that fills it ends, whatever others wrote before, and its neighbour writes on")
	for range 2 {
		earlier := d.Create(api.CreateRequest{})
		earlier.Exec("dd if=/dev/zero of=a bs=1M count=220; sleep 0.3").OK()
		earlier.Delete()
		eventually(t, "its files to go", func() bool { return d.Metric("disk_free_bytes") > 340<<20 })
	}
	writer := d.Create(api.CreateRequest{DiskMB: 340})
	writer.Exec("dd if=/dev/zero of=a bs=1M count=100").OK()
	between(t, "what df gives for the sessions", given(d.Admin().DiskUsage(t.Context()))(t).Sessions.Bytes>>20, 180, 195)
	d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, "SANDBOX_STATE_DIR", "SANDBOX_MIN_FREE_MB")
	d.Do("POST /sessions", `{"disk_mb":1}`).Refused(503, api.CodeNotReady, "state disk")
	neighbour.Do("POST /snapshots", "").Refused(507, api.CodeDiskFull, "SANDBOX_STATE_DIR")
	equal(t, "the reason", writer.Do("POST /exec", `{"command":"dd if=/dev/zero of=b bs=1M count=230; sleep 900"}`).Refused(404, api.CodeSessionEnded).Reason, api.ReasonDiskFull)
	eventually(t, "the host to be ready", func() bool { return d.Do("GET /readyz", "").Status == 200 })
	neighbour.Exec("dd if=/dev/zero of=a bs=1M count=20").OK()

	t.Log("other files fill it, and no session is blamed")
	leave(0)
	d.Do("GET /readyz", "").Refused(503, api.CodeNotReady, "SANDBOX_STATE_DIR")
	neighbour.Exec("sleep 1.5").OK()
	check(t, filler.Truncate(0))
	d.Do("GET /readyz", "").OK()
}

// It is not parallel, since a prune takes the images of every daemon that shares the containerd.
func TestImagesAreRemovedOnlyIfNothingNeedsThem(t *testing.T) {
	host := startRegistry(t)
	used, stray := host+"/used:1", host+"/stray:1"
	marker, _ := harness.PushBareImage(t, used)
	harness.PushBareImage(t, stray)
	d := harness.New(t, credentials(t, host, harness.RegistryPassword))
	d.WriteEnv("SANDBOX_ALLOWED_IMAGES=" + used + "," + codingImage)
	d.Start()
	has := func(name string) bool {
		return slices.ContainsFunc(given(d.Admin().Images(t.Context()))(t).Images, func(i api.Image) bool { return i.Name == name })
	}
	refused := func(name string, why ...string) {
		t.Helper()
		contains(t, "the refusal", invoke(t, d, 1, "image rm "+name).Stderr, why...)
	}
	refused("llm-sandbox-runtime", "SANDBOX_IMAGE")
	refused("absent", "no such image")

	s := d.Create(api.CreateRequest{Image: used})
	invoke(t, d, 0, "image pull "+stray)
	refused(used, "session "+s.ID)
	snapshot := snapshotOf(t, d, s)
	s.Delete()
	d.WriteEnv("SANDBOX_ALLOWED_IMAGES=" + codingImage)
	invoke(t, d, 0, "reload")
	refused(used, "snapshot "+snapshot)
	contains(t, "what is pruned", invoke(t, d, 0, "image prune").Stdout, stray)
	equal(t, "which are left", [2]bool{has(used), has(stray)}, [2]bool{true, false})

	d.WriteEnv("SANDBOX_ALLOWED_IMAGES=" + used)
	invoke(t, d, 0, "reload")
	fork := forkOf(d, snapshot)
	equal(t, "a fork's file", fork.Read("/marker"), marker)
	fork.Delete()

	disk := parsed[api.DiskUsage](t, invoke(t, d, 0, "df --json"))
	equal(t, "snapshots", disk.Snapshots, api.DiskPart{Count: 1, Bytes: listedSnapshots(d)[0].SizeBytes})
	contains(t, "df", invoke(t, d, 0, "df").Stdout, "Images", "Snapshots", d.StateDir, "refused below 256 MB")
	archive := given(os.Stat(harness.Bin("image.tar")))(t).Size()
	for _, image := range given(d.Admin().Images(t.Context()))(t).Images {
		if strings.Contains(image.Name, "llm-sandbox-runtime") {
			between(t, "the size of the default image, with its unpacked files", image.SizeBytes, archive+500<<20, disk.Images.Bytes)
		}
	}

	d.Do("DELETE /snapshots/"+snapshot, "").OK()
	contains(t, "what is removed", invoke(t, d, 0, "image rm "+used).Stdout, used)
	equal(t, "whether it is left", has(used), false)
}

func TestTheImageOfAPooledSandboxIsNotRemoved(t *testing.T) {
	t.Parallel()
	host := startRegistry(t)
	image := host + "/pooled:1"
	harness.PushBareImage(t, image)
	d := start(t, credentials(t, host, harness.RegistryPassword), "SANDBOX_ALLOWED_IMAGES="+image,
		"SANDBOX_POOL_SIZE=1", "SANDBOX_POOL_MEMORY_MB=0", "SANDBOX_PYTHON_PRELOAD=none")
	for range 2 {
		d.Create(api.CreateRequest{Image: image}).Delete()
	}
	awaitPool(t, d, 2)
	contains(t, "the refusal", invoke(t, d, 1, "image rm "+image).Stderr, "a sandbox that waits for a create")
	invoke(t, d, 0, "drain")
	eventually(t, "the pool to go", func() bool { return len(d.Sandboxes()) == 0 })
	invoke(t, d, 0, "image rm "+image)
}

func TestTheImageOfATemplateIsNotRemoved(t *testing.T) {
	t.Parallel()
	d := startCoding(t, harness.WithTemplates, lightPreload)
	for range 2 {
		d.Create(api.CreateRequest{Image: codingImage}).Delete()
	}
	eventually(t, "a template of each image", func() bool { return d.Status().Templates == 2 })
	d.AwaitTemplate()
	contains(t, "the refusal", invoke(t, d, 1, "image rm "+codingImage).Stderr, "a template needs it")
}
