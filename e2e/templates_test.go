package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// lightPreload makes a template quickly.
const lightPreload = "SANDBOX_PYTHON_PRELOAD=json"

const bootID = "/proc/sys/kernel/random/boot_id"

func obtainedFrom(d *harness.Daemon, source string) int {
	return int(d.Metric(`sandboxes_obtained_total{source="` + source + `"}`))
}

func TestCopiesOfATemplateAreApart(t *testing.T) {
	t.Parallel()
	d := harness.NewWorld(t).Start(harness.WithTemplates, "SANDBOX_PYTHON_PRELOAD=numpy", "SANDBOX_SNAPSHOT_QUOTA_MB=0")
	d.AwaitTemplate()
	online := api.CreateRequest{Network: true}
	copies := []*harness.Session{d.Session(), d.Create(online), d.Create(online)}
	drawn, addresses := map[string]bool{}, map[string]bool{}
	for _, s := range copies {
		const draw = "import numpy, os, random, uuid; print(random.random(), numpy.random.rand(), os.urandom(8).hex(), uuid.uuid4())"
		numbers := s.Run(draw).OK().Stdout
		equal(t, "that the first script ran warm", ranWarm(d), true)
		for number := range strings.FieldsSeq(numbers + s.Exec("od -An -N8 -tx8 /dev/urandom; cat "+bootID).OK().Stdout) {
			drawn[number] = true
		}
		s.Exec("ls -A; touch mine").Prints("")
		before := time.Now().Unix()
		if now := given(strconv.ParseInt(strings.TrimSpace(s.Exec("date +%s").OK().Stdout), 10, 64))(t); now < before-1 || now > time.Now().Unix()+1 {
			t.Errorf("a copy's clock shows %d at %d", now, before)
		}
	}
	equal(t, "different random numbers", len(drawn), 6*len(copies))

	expect(t, copies[0], unroutable, tcp(harness.Public, 7))
	for _, s := range copies[1:] {
		awaitService(t, s)
		expect(t, s, answered, tcp(harness.Public, 7))
		s.Exec("grep -c nameserver /etc/resolv.conf").Prints("1\n")
		address := given(d.Admin().Inspect(t.Context(), s.ID))(t).Address
		s.Run("import socket; print(socket.create_connection(('" + harness.Public + "', 7)).getsockname()[0])").Prints(address + "\n")
		addresses[address] = true
	}
	equal(t, "different addresses", len(addresses), 2)

	d.Create(api.CreateRequest{Env: map[string]string{"WHO": "me"}}).Run("import numpy, os; print(os.environ['WHO'])").Prints("me\n")
	d.Create(api.CreateRequest{Profile: api.ProfileStrict}).Exec("id -u").Prints("65534\n")
	equal(t, "copies", obtainedFrom(d, "template"), 4)
	equal(t, "plain boots", obtainedFrom(d, "boot"), 1)

	name := filepath.Base(d.Templates()[0])
	equal(t, "snapshots", len(listedSnapshots(d)), 0)
	equal(t, "the status of a create that names the template", tryFork(d, name).Status, 422)
	equal(t, "the status of a delete that names it", d.Do("DELETE /snapshots/"+name, "").Status, 422)
}

func TestACopyOutlivesItsTemplate(t *testing.T) {
	t.Parallel()
	d := start(t, harness.WithTemplates, lightPreload)
	d.AwaitTemplate()
	s := d.Session()
	given(d.Admin().Drain(t.Context()))(t)
	eventually(t, "the template to go", func() bool { return len(d.Templates()) == 0 })
	furnish(s)
	booted := s.Exec("cat " + bootID).OK().Stdout
	snapshot := snapshotOf(t, d, s)
	given(s.API.Hibernate(t.Context()))(t)
	given(d.Admin().Undrain(t.Context()))(t)
	for _, s := range []*harness.Session{s, forkOf(d, snapshot)} {
		isFurnished(s)
		s.Run("import json; print(json.dumps([]))").Prints("[]\n")
	}
	s.Exec("cat " + bootID).Prints(booted)
	equal(t, "copies", obtainedFrom(d, "template"), 1)
}

func TestABadTemplateMeansAPlainBoot(t *testing.T) {
	t.Parallel()
	d := start(t, harness.WithTemplates, lightPreload)
	eventually(t, "the making of a template", func() bool { return len(d.Sandboxes()) > 0 })
	d.Kill()
	check(t, os.MkdirAll(filepath.Join(d.StateDir, "templates", "template-cut-short.partial"), 0o700))
	d.Start()
	for i, harm := range []func(dir string) error{
		os.RemoveAll,
		func(dir string) error { return os.Truncate(filepath.Join(dir, "pages.img"), 4096) },
	} {
		d.AwaitTemplate()
		d.Session().Delete()
		check(t, harm(d.Templates()[0]))
		d.Session().Run("import json; print(json.dumps([]))").Prints("[]\n")
		equal(t, "copies", obtainedFrom(d, "template"), i+1)
		equal(t, "plain boots", obtainedFrom(d, "boot"), i+1)
	}

	t.Log("the next daemon takes over a template, unless it has decayed")
	d.AwaitTemplate()
	d.Restart()
	equal(t, "templates", d.Status().Templates, 1)
	d.Kill()
	decayed := d.Templates()[0]
	pages := given(os.OpenFile(filepath.Join(decayed, "pages.img"), os.O_WRONLY, 0))(t)
	given(pages.WriteAt([]byte("decay"), 1<<20))(t)
	check(t, pages.Close())
	d.Start()
	d.AwaitTemplate()
	lacks(t, "the templates", strings.Join(d.Templates(), " "), decayed)

	d.Stop()
	given(d.Operate("clean"))(t)
	equal(t, "templates after a clean", len(d.Templates()), 0)
}
