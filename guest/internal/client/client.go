// Package client is the python3 that comes first on a sandbox's PATH. It asks the
// guest for a warm Python and stands in for it, or else becomes a plain one.
//
// It is the guest's binary under another name, and runs without Go's runtime,
// which would not start under `ulimit -v`, would count five threads against the
// session's processes, and would change the signals, limits and descriptors that
// a plain Python must inherit. So nothing here may allocate, panic, or use a
// variable that needs code to be initialized.
package client

import (
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

const (
	// Dir holds the client under each name of Python.
	Dir = link.ScratchDir + "/bin"
	// Socket is where the guest listens. It is abstract, so no command can remove it.
	Socket = "@llm-sandbox-python"
)

// Request is what the client sends, along with descriptors 0, 1 and 2 and one for its folder.
// Size bytes follow: the plain Python's path, the arguments and the environment, each ended by a NUL.
type Request struct{ Size, Args, Umask uint32 }

// Answer says which process runs the script. The guest hangs up instead if none
// does, and else sends its wait status next.
type Answer struct {
	PID int32
	// GroupSender, unless it is 0, sends each signal to the whole group as well.
	GroupSender int32
}

// Linked reports whether this binary has the client: the linker must be given `-E entry`.
func Linked() bool { return linked }

// These are for entry. Compiled code checks its stack against the start of
// its goroutine, and zeros there mean that there is always room.
var (
	linked    bool
	goroutine [64]uintptr

	_, _ = start, &goroutine // Linters do not read assembly.
)

// buffer holds the path of the plain Python.
var buffer [unix.PathMax]byte

// start is the main function. The kernel has put the number of arguments on the
// stack, and after it pointers to them and to the environment.
func start(stack *uintptr) {
	args := unsafe.Slice((**byte)(unsafe.Add(unsafe.Pointer(stack), unsafe.Sizeof(stack))), *stack+1)
	env := terminated((**byte)(unsafe.Add(unsafe.Pointer(&args[*stack]), unsafe.Sizeof(stack))))
	program, onPath := findPlain(text(args[0]), searchPath(env))
	if program == "" {
		fail("python3: not found on PATH\n", 127)
	}
	runWarm(program, args[:*stack], env)

	// Python looks itself up on PATH, where it must not find the client.
	dropFromPath(env)
	if !onPath {
		args[0] = &buffer[0]
	}
	_, _, _ = unix.RawSyscall(unix.SYS_EXECVE, uintptr(unsafe.Pointer(&buffer)), uintptr(unsafe.Pointer(&args[0])), uintptr(unsafe.Pointer(unsafe.SliceData(env))))
	fail("python3: cannot be run\n", 126)
}

// terminated gives the pointers before the first nil.
func terminated(first **byte) []*byte {
	n := 0
	for unsafe.Slice(first, n+1)[n] != nil {
		n++
	}
	return unsafe.Slice(first, n+1)[:n]
}

// text gives the bytes before the first NUL, without copying them.
func text(first *byte) string {
	n := 0
	for unsafe.Slice(first, n+1)[n] != 0 {
		n++
	}
	return unsafe.String(first, n)
}

func searchPath(env []*byte) string {
	for _, pair := range env {
		if path, ok := strings.CutPrefix(text(pair), "PATH="); ok {
			return path
		}
	}
	return ""
}

// findPlain puts in buffer the program that PATH would give without the client.
// It also reports whether Python would find the same by the name that it was called.
func findPlain(called, path string) (program string, onPath bool) {
	_, path, onPath = strings.Cut(path, Dir+":")
	if !onPath {
		path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	}
	self, _ := stat(link.GuestPath + "\x00")
	for _, name := range [...]string{called[strings.LastIndexByte(called, '/')+1:], "python3"} {
		for dir, rest := "", path; rest != ""; {
			if dir, rest, _ = strings.Cut(rest, ":"); dir == "" || dir == Dir || len(dir)+len(name)+2 > len(buffer) {
				continue
			}
			n := copy(buffer[:], dir)
			n += copy(buffer[n:], "/")
			n += copy(buffer[n:], name)
			buffer[n], program = 0, unsafe.String(&buffer[0], n)
			switch file, ok := stat(program); {
			case !ok || file.Mode&unix.S_IFMT != unix.S_IFREG || file.Mode&0o111 == 0:
			case file.Dev == self.Dev && file.Ino == self.Ino: // Someone has linked to the client.
				onPath = false
			default:
				return program, onPath && name == called
			}
		}
	}
	return "", false
}

// dropFromPath takes Dir out of PATH, in place.
func dropFromPath(env []*byte) {
	for {
		path := searchPath(env)
		before, after, found := strings.Cut(path, Dir+":")
		if !found {
			return
		}
		rest := unsafe.Slice(unsafe.StringData(path), len(path))[len(before):]
		clear(rest[copy(rest, after):])
	}
}

// stat needs a NUL at the end of name, or right after it.
func stat(name string) (file unix.Stat_t, ok bool) {
	cwd := unix.AT_FDCWD
	_, _, errno := unix.RawSyscall6(unix.SYS_NEWFSTATAT, uintptr(cwd), uintptr(unsafe.Pointer(unsafe.StringData(name))), uintptr(unsafe.Pointer(&file)), 0, 0, 0)
	return file, errno == 0
}

func fail(message string, code uintptr) {
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, 2, uintptr(unsafe.Pointer(unsafe.StringData(message))), uintptr(len(message)))
	call(unix.SYS_EXIT_GROUP, code, 0)
}

// call makes a system call that takes no pointer, and gives -1 if it fails.
func call(number, a, b uintptr) int {
	result, _, _ := unix.RawSyscall(number, a, b, 0)
	return int(result)
}
