package client

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The descriptors that the client opens. It goes on only if 0, 1 and 2 are all that it has before them.
const (
	guestFD = 3 + iota
	folderFD
	// FDs is how many a client has while it asks.
	FDs
)

const signalSetSize = 8

// runWarm returns only if no warm Python takes the script.
func runWarm(program string, args, env []*byte) {
	// From here on signals wait, to be passed on or to reach the plain Python.
	all, before := ^uint64(0), uint64(0)
	blockSignals(&all, &before)
	var answer Answer
	if before == 0 && connect() && send(program, args, env) && read(guestFD, &answer) {
		standIn(answer)
	}
	blockSignals(&before, nil)
}

func blockSignals(set, before *uint64) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(before)), signalSetSize, 0, 0)
}

func connect() bool {
	if call(unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC) != guestFD {
		return false
	}
	cwd, here := unix.AT_FDCWD, [...]byte{'.', 0}
	if fd, _, _ := unix.RawSyscall(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(&here)), unix.O_DIRECTORY|unix.O_CLOEXEC); fd != folderFD {
		return false
	}
	address := struct {
		family uint16
		name   [len(Socket)]byte
	}{family: unix.AF_UNIX}
	copy(address.name[1:], Socket[1:])
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, guestFD, uintptr(unsafe.Pointer(&address)), uintptr(2+len(Socket)))
	return errno == 0
}

func send(program string, args, env []*byte) bool {
	// The kernel has laid the arguments and the environment end to end.
	last := args[len(args)-1]
	if len(env) > 0 {
		last = env[len(env)-1]
	}
	size := int(uintptr(unsafe.Pointer(last))-uintptr(unsafe.Pointer(args[0]))) + len(text(last)) + 1
	umask := call(unix.SYS_UMASK, 0, 0)
	call(unix.SYS_UMASK, uintptr(umask), 0)
	request := Request{Size: uint32(len(program) + 1 + size), Args: uint32(len(args)), Umask: uint32(umask)}
	parts := [...]unix.Iovec{
		{Base: (*byte)(unsafe.Pointer(&request)), Len: uint64(unsafe.Sizeof(request))},
		{Base: unsafe.StringData(program), Len: uint64(len(program) + 1)},
		{Base: args[0], Len: uint64(size)},
	}
	rights := struct {
		unix.Cmsghdr
		fds [4]int32
	}{unix.Cmsghdr{Level: unix.SOL_SOCKET, Type: unix.SCM_RIGHTS}, [...]int32{0, 1, 2, folderFD}}
	rights.Len = uint64(unsafe.Sizeof(rights))
	message := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts)), Control: (*byte)(unsafe.Pointer(&rights)), Controllen: rights.Len}
	sent, _, _ := unix.RawSyscall(unix.SYS_SENDMSG, guestFD, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	return sent == unsafe.Sizeof(request)+uintptr(request.Size)
}

func read[T any](fd int, into *T) bool {
	n, _, _ := unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(into)), unsafe.Sizeof(*into))
	return n == unsafe.Sizeof(*into)
}

// standIn passes signals on to the script until it ends, and then ends in the same way.
func standIn(script Answer) {
	// The script has the client's place in its group, and its files.
	call(unix.SYS_SETPGID, 0, 0)
	for fd := range uintptr(3) {
		call(unix.SYS_CLOSE, fd, 0)
	}
	all := ^uint64(0)
	signals, _, _ := unix.RawSyscall6(unix.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&all)), signalSetSize, unix.SFD_NONBLOCK, 0, 0)
	waits := [...]unix.PollFd{{Fd: guestFD, Events: unix.POLLIN}, {Fd: int32(signals), Events: unix.POLLIN}}
	// The first signals may have come before the script could get them in any other way.
	for first := true; waits[0].Revents == 0; first = false {
		for signal := (unix.SignalfdSiginfo{}); read(int(signals), &signal); {
			if first || !script.hasSignalFrom(int32(signal.Pid)) {
				call(unix.SYS_KILL, uintptr(script.PID), uintptr(signal.Signo))
			}
		}
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&waits)), uintptr(len(waits)), 0, 0, 0, 0)
	}
	status := syscall.WaitStatus(unix.SIGKILL)
	if read(guestFD, &status); status.Signaled() {
		die(status.Signal())
	}
	call(unix.SYS_EXIT_GROUP, uintptr(status.ExitStatus()), 0)
}

// hasSignalFrom reports whether what sender sends to the client also goes to the
// script. The guest signals whole groups and cgroups, and so does a script that signals its own group.
func (a Answer) hasSignalFrom(sender int32) bool {
	return sender == 1 || sender == a.PID || (sender == a.GroupSender && int(sender) == call(unix.SYS_GETPGID, uintptr(a.PID), 0))
}

// die ends the client by a signal, even one that it was started to ignore.
func die(signal syscall.Signal) {
	var defaultAction [4]uint64
	others := ^(uint64(1) << (uint(signal) - 1))
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, signalSetSize, 0, 0)
	blockSignals(&others, nil)
	call(unix.SYS_KILL, uintptr(call(unix.SYS_GETPID, 0, 0)), uintptr(signal))
}
