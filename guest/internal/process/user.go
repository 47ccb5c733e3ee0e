package process

import (
	"runtime"
	"syscall"

	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// In the strict profile the guest stays root, because only root can make the
// calls' cgroups. All that it does for a caller, it does as link.StrictUser.

// AsUser runs f with the rights of the session's code. f must not leave any of
// its work on files to another goroutine.
func (t *Table) AsUser(f func() error) error {
	if !t.boot.Strict {
		return f()
	}
	done := make(chan error)
	go func() {
		// If the thread cannot be made root again it stays locked, and ends with this goroutine.
		runtime.LockOSThread()
		err := becomeOnThread(link.StrictUser)
		if err == nil {
			err = f()
		}
		if becomeOnThread(0) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// becomeOnThread sets the effective ids of this thread, where package syscall
// would set those of all. The real ids stay root's, so the code cannot signal it.
func becomeOnThread(id uintptr) error {
	const keep = ^uintptr(0)
	for _, call := range []uintptr{syscall.SYS_SETRESGID, syscall.SYS_SETRESUID} {
		if _, _, errno := syscall.RawSyscall(call, keep, id, keep); errno != 0 {
			return errno
		}
	}
	return nil
}
