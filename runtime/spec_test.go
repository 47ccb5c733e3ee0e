package runtime

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"testing"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var (
	testPlaces = places{dir: "/run/x/ID", linkDir: "/run/x/ID/link", disk: "/var/x/ID", release: "/var/x/RELEASE", datasets: "/var/x/datasets", cgroup: "/llm-sandbox/ID"}
	testImage  = Image{Env: []string{"PATH=/opt/bin:/usr/bin", "MPLBACKEND=Agg"}, User: "app"}
	testShapes = map[string]Shape{
		"default":  {MemoryMB: 512, CPUs: 1.5, DiskMB: 256, Pids: 256},
		"strict":   {MemoryMB: 64, CPUs: 0.1, DiskMB: 32, Pids: 16, Strict: true, Network: true},
		"full":     {MemoryMB: 2048, CPUs: 1, DiskMB: 4096, Pids: 256, Full: true},
		"datasets": {MemoryMB: 512, CPUs: 1, DiskMB: 256, Pids: 256, Datasets: "maps/V1 sales/V2"},
	}
)

// A change to a golden file is a change to what hostile code is given.
func TestSpecMatchesGolden(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "of the host")
	for name, shape := range testShapes {
		spec := ociSpec(shape, testImage, testPlaces)
		spec.Linux.Seccomp = nil // It differs by architecture, and has its own test.
		got, err := json.MarshalIndent(map[string]any{"spec": spec, "runsc": runscFlags(shape, testPlaces.disk, false)}, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		golden := "testdata/" + name + ".json"
		if *update {
			if err := os.WriteFile(golden, got, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(golden); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the spec differs from %s (%v); if that is meant, run with -update:\n%s", golden, err, got)
		}
	}
}

func TestSeccompAddsOnlyClone3(t *testing.T) {
	for name, shape := range testShapes {
		spec := ociSpec(shape, testImage, testPlaces)
		base, got := seccomp.DefaultProfile(spec), spec.Linux.Seccomp
		if got.DefaultAction != specs.ActErrno || len(got.Syscalls) != len(base.Syscalls) {
			t.Fatalf("%s: default action %s and %d rules; containerd has %d", name, got.DefaultAction, len(got.Syscalls), len(base.Syscalls))
		}
		var changed []specs.LinuxSyscall
		for i, rule := range got.Syscalls {
			if !reflect.DeepEqual(rule, base.Syscalls[i]) {
				changed = append(changed, rule)
			}
		}
		if want := []specs.LinuxSyscall{{Names: []string{"clone3"}, Action: specs.ActAllow}}; !reflect.DeepEqual(changed, want) {
			t.Errorf("%s: changed rules = %v, want %v", name, changed, want)
		}
	}
}
