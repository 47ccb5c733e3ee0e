//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

func TestBigFiles(t *testing.T) {
	service := serviceOf(t, harness.Start(t))
	s, content := service.create(api.CreateRequest{}), bytes.Repeat([]byte("x"), 200<<20)
	peak := func() float64 {
		return kilobytes(t, fmt.Sprintf("/proc/%d/status", service.daemon.Pid()), "VmHWM") / 1024
	}
	remove, before := func() { s.exec("rm -f big", "") }, peak()
	report := func(what string, ours, dd times) {
		figure(what, fmt.Sprintf("%.0f ms, %.1f times `dd` in the sandbox", ours.median(), ours.median()/dd.median()), "")
	}
	report("Upload 200 MB",
		measure(3, remove, func() { check(t, s.api.Upload(t.Context(), "big", bytes.NewReader(content))) }),
		measure(3, remove, func() { s.exec("dd if=/dev/zero of=big bs=1M count=200 status=none", "") }))
	report("Download 200 MB", measure(3, nil, func() {
		file, err := s.api.Download(t.Context(), "big")
		check(t, err)
		defer file.Close()
		_, err = io.CopyN(io.Discard, file, int64(len(content)))
		check(t, err)
	}), measure(3, nil, func() { s.exec("dd if=big of=/dev/null bs=1M status=none", "") }))
	figure("Growth of the daemon's peak memory over those", fmt.Sprintf("%.0f MB", peak()-before), "")
}

func TestCheckpoints(t *testing.T) {
	service := serviceOf(t, harness.Start(t))
	cold := creates(10, settle, service.sandbox)
	s := service.create(api.CreateRequest{})
	cell := func(code, want string) {
		result, err := s.api.Run(t.Context(), api.RunRequest{Code: code, Context: "main"})
		s.expect(result, err, want)
	}
	cell("import pandas, numpy; df = pandas.DataFrame(numpy.random.rand(50 << 17))", "")
	report := func(what string, ts times) {
		ratio := ts.median() / cold.median()
		figure(what+", with pandas and 50 MB of data", fmt.Sprintf("%.0f ms, %.1f times a create by a plain boot", ts.median(), ratio), "2"+missed(ratio > 2))
	}

	var snapshot api.Snapshot
	drop := func() {
		if snapshot.SnapshotID != "" {
			check(t, service.client.DeleteSnapshot(t.Context(), snapshot.SnapshotID))
		}
		settle()
	}
	defer drop()
	report("A snapshot", measure(7, drop, func() {
		var err error
		snapshot, err = s.api.Snapshot(t.Context())
		check(t, err)
	}))
	report("A fork", creates(7, settle, func() sandbox { return service.create(api.CreateRequest{Snapshot: snapshot.SnapshotID}) }))
	report("A wake", measure(7, func() {
		_, err := s.api.Hibernate(t.Context())
		check(t, err)
		settle()
	}, func() { cell("print(len(df) >> 17)", "50\n") }))
}
