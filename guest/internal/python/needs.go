package python

import (
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// needs is a guess at what a script will import. It picks the fork server: the
// larger one saves the imports, but its forks are slower.
type needs int

const (
	needsNoPackages needs = iota
	// mayNeedPackages takes them if they are loaded, but is no reason to load them.
	mayNeedPackages
	needsPackages
)

const (
	maxSourceBytes = 1 << 20
	// maxSources bounds a script and the modules beside it that are read for a guess.
	maxSources = 16
	// inputWait, in ms, is how long a script has to arrive on the standard input.
	inputWait = 100
)

var importedName = regexp.MustCompile(`\b(?:import|from)[ \t]+([\w.]+)`)

// needsOf looks for the name of a package in source, and in the modules that it imports from dir.
func (r *Runner) needsOf(source, dir string) needs {
	guess, seen := needsNoPackages, map[string]bool{}
	for sources := []string{source}; len(sources) > 0; sources = sources[1:] {
		// OpenBLAS has counted its threads already in a server that has loaded it.
		if strings.Contains(sources[0], "_NUM_THREADS") {
			return needsNoPackages
		}
		if guess != needsPackages && slices.ContainsFunc(r.boot.Preload, func(name string) bool { return strings.Contains(sources[0], strings.Split(name, ".")[0]) }) {
			guess = needsPackages
		}
		for _, match := range importedName.FindAllStringSubmatch(sources[0], maxSources) {
			if file := path.Join(dir, strings.ReplaceAll(match[1], ".", "/")+".py"); !seen[file] && len(seen) < maxSources {
				seen[file] = true
				sources = append(sources, sourceOf(file))
			}
		}
	}
	return guess
}

// sourceOf gives the start of a regular file, and of any other nothing.
func sourceOf(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSourceBytes))
	return string(text)
}

// peek gives the start of what a file or a pipe holds, and leaves it there.
func peek(fd int) string {
	text := make([]byte, 64<<10)
	if n, err := syscall.Pread(fd, text, 0); err == nil {
		return string(text[:n])
	}
	var pipe [2]int
	if syscall.Pipe2(pipe[:], syscall.O_CLOEXEC|syscall.O_NONBLOCK) != nil {
		return ""
	}
	defer closeAll(pipe[:])
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, inputWait)
	_, _ = unix.Tee(fd, pipe[1], len(text), unix.SPLICE_F_NONBLOCK)
	n, _ := syscall.Read(pipe[0], text)
	return string(text[:max(n, 0)])
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = syscall.Close(fd)
	}
}
