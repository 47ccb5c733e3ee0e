package process

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// User is whom a call acts as. The guest stays root in every profile, because only
// root can make the calls' cgroups. All that it does for a caller, it does as the call's user.
type User struct {
	// Name is empty outside the full profile, where a session has one user.
	Name, Home string
	UID, GID   uint32
	Groups     []uint32
	// Privileged keeps root's capabilities within Do.
	Privileged bool
}

// User gives the account of that name or uid, or for "" the session's default.
func (t *Table) User(name string) (User, error) { return t.account(cmp.Or(name, t.boot.DefaultUser)) }

// ImageUser gives the account that the image names as its USER.
func (t *Table) ImageUser() (User, error) { return t.account("") }

func (t *Table) account(name string) (User, error) {
	home := os.Getenv("HOME")
	switch {
	case t.boot.Strict:
		return User{Home: home, UID: link.StrictUser, GID: link.StrictUser}, nil
	case !t.boot.Full:
		return User{Home: home}, nil
	}
	account, group, _ := strings.Cut(cmp.Or(name, t.boot.User, "root"), ":") // An image's USER may name a group.
	u, err := lookUp(account)
	own, _, _ := strings.Cut(cmp.Or(t.boot.User, "root"), ":")
	if uid, notNumber := strconv.ParseUint(account, 10, 31); err != nil && notNumber == nil && account == own {
		u, err = User{Name: account, Home: "/", UID: uint32(uid)}, nil // An image's uid needs no account.
	}
	if err == nil && group != "" {
		u.GID, err = groupID(group)
	}
	if err != nil {
		return u, api.Errorf(api.CodeUnknownUser, "this session has no user %q: add the account with useradd, as root", cmp.Or(name, t.boot.User))
	}
	// A HOME that the image sets is its own user's.
	if home != "/root" && (account == own || u.Name == own) {
		u.Home = home
	}
	return u, nil
}

func lookUp(name string) (User, error) {
	if name == "root" || name == "0" {
		return User{Name: "root", Home: "/root"}, nil // It works whatever has become of /etc/passwd.
	}
	account, err := user.Lookup(name)
	if err != nil {
		if account, err = user.LookupId(name); err != nil {
			return User{}, err
		}
	}
	uid, errUID := parseID(account.Uid)
	gid, errGID := parseID(account.Gid)
	u := User{Name: account.Username, Home: cmp.Or(account.HomeDir, "/"), UID: uid, GID: gid}
	groups, _ := account.GroupIds() // The image may lack /etc/group.
	for _, group := range groups {
		if id, err := parseID(group); err == nil {
			u.Groups = append(u.Groups, id)
		}
	}
	return u, errors.Join(errUID, errGID)
}

func groupID(name string) (uint32, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	return parseID(name)
}

// parseID refuses 2^32-1 too, which to the kernel means "leave as it is".
func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err
}

// Environ gives the variables that a login sets.
func (u User) Environ() []string {
	if u.Name == "" {
		return nil
	}
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name}
}

// credential is nil for the guest's own ids.
func (u User) credential() *syscall.Credential {
	if u.UID == 0 && u.GID == 0 {
		return nil
	}
	return &syscall.Credential{Uid: u.UID, Gid: u.GID, Groups: u.Groups}
}

// Do runs f with the user's rights. f must not leave any of its work on files to another goroutine.
func (u User) Do(f func() error) error {
	if u.credential() == nil {
		return f()
	}
	hasChangedIDs.Store(true)
	done := make(chan error)
	go func() {
		// If the thread cannot be made root again it stays locked, and ends with this goroutine.
		runtime.LockOSThread()
		err := u.takeThread()
		if err == nil {
			err = f()
		}
		if setOnThread(syscall.SYS_SETRESUID, 0) == nil && (User{}).takeThread() == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// hasChangedIDs is false until a thread first acts as a user other than root.
var hasChangedIDs atomic.Bool

// EffectiveIDs gives those of this thread. Where all calls are root's, it makes no system call.
func EffectiveIDs() (uid, gid uint32) {
	if !hasChangedIDs.Load() {
		return 0, 0
	}
	return uint32(syscall.Geteuid()), uint32(syscall.Getegid())
}

// takeThread sets the groups and the effective ids of this thread, where package syscall
// would set those of all. The real ids stay root's, so the code cannot signal it.
func (u User) takeThread() error {
	if _, _, errno := syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(u.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(u.Groups))), 0); errno != 0 { //nolint:gosec // As in package syscall.
		return errno
	}
	if err := setOnThread(syscall.SYS_SETRESGID, u.GID); err != nil {
		return err
	}
	if err := setOnThread(syscall.SYS_SETRESUID, u.UID); err != nil || !u.Privileged {
		return err
	}
	header, sets, err := capabilities()
	sets[0].Effective, sets[1].Effective = sets[0].Permitted, sets[1].Permitted
	return cmp.Or(err, unix.Capset(header, &sets[0]))
}

// capabilities gives those of this thread.
func capabilities() (header *unix.CapUserHeader, sets [2]unix.CapUserData, err error) {
	header = &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	err = unix.Capget(header, &sets[0])
	return header, sets, err
}

func setOnThread(call uintptr, id uint32) error {
	const keep = ^uintptr(0)
	if _, _, errno := syscall.RawSyscall(call, keep, uintptr(id), keep); errno != 0 {
		return errno
	}
	return nil
}

// AsRoot is for one step within Do that needs the guest's own rights.
func AsRoot(f func()) error {
	uid := uint32(syscall.Geteuid())
	if _, sets, _ := capabilities(); uid == 0 || sets[0].Effective != 0 {
		f()
		return nil
	}
	if err := setOnThread(syscall.SYS_SETRESUID, 0); err != nil {
		return err
	}
	f()
	return setOnThread(syscall.SYS_SETRESUID, uid)
}
