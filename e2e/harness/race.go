package harness

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// raceDetecting reports whether the binary was built with -race, as make test-race builds it.
var raceDetecting = sync.OnceValue(func() bool {
	info, err := buildinfo.ReadFile(Bin("llm-sandbox"))
	return err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
})

// baseEnv is the environment of the binary in dir, before any setting. Race reports go to files,
// because a test may kill the daemon or take its stderr.
func baseEnv(dir string) []string {
	return []string{systemPath, "HOME=" + dir, "GORACE=atexit_sleep_ms=0 log_path=" + dir + "/race"}
}

// races gives the reports of every process that has run in the daemon's folder.
func (d *Daemon) races() (err error) {
	for _, file := range glob(d.Dir, "race.*") {
		err = errors.Join(err, fmt.Errorf("the race detector reported:\n%.8000s", readText(file)))
	}
	return err
}

// PeakMB gives the most memory that the daemon has had since its start.
func (d *Daemon) PeakMB() int {
	d.t.Helper()
	_, rest, _ := strings.Cut(readText("/proc", strconv.Itoa(d.Pid()), "status"), "VmHWM:")
	var kilobytes int
	_, err := fmt.Sscan(rest, &kilobytes)
	check(d.t, err)
	return kilobytes >> 10
}

// ExpectPeakBelow checks [Daemon.PeakMB]. The race detector takes several times the memory of the
// program that it watches, so under it the peak is only logged.
func (d *Daemon) ExpectPeakBelow(megabytes int) {
	d.t.Helper()
	switch peak := d.PeakMB(); {
	case raceDetecting():
		d.t.Logf("not checked under the race detector: a peak of %d MB, against %d", peak, megabytes)
	case peak >= megabytes:
		d.t.Errorf("the daemon's memory peaked at %d MB, want below %d", peak, megabytes)
	}
}
