package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/llm-sandbox/llm-sandbox/guest/internal/process"
)

const (
	// account is the one that every session of the full profile has.
	account     = "user"
	accountHome = "/home/" + account

	sudoersFile = "/etc/sudoers.d/llm-sandbox"
	// sudoers keeps the environment, or `sudo pip` and `sudo apt` would lose the image's settings and the session's proxy.
	sudoers = `Defaults !env_reset, always_set_home
` + account + ` ALL=(ALL:ALL) NOPASSWD: ALL
`
)

// setUpAccounts gives any image the full profile's account, and lets it and the image's USER use sudo.
func setUpAccounts(table *process.Table) error {
	err := os.MkdirAll(filepath.Dir(sudoersFile), 0o755)
	if _, missing := user.Lookup(account); missing != nil {
		err = errors.Join(err, addAccount())
	}
	rules := sudoers
	if u, unknown := table.ImageUser(); unknown == nil && u.UID != 0 {
		rules += fmt.Sprintf("#%d ALL=(ALL:ALL) NOPASSWD: ALL\n", u.UID)
	}
	return errors.Join(err, os.WriteFile(sudoersFile, []byte(rules), 0o440))
}

// addAccount does without useradd, which an image may lack, and which takes longer than a boot.
func addAccount() error {
	id := 1000
	for ; ; id++ {
		_, noUser := user.LookupId(strconv.Itoa(id))
		if _, noGroup := user.LookupGroupId(strconv.Itoa(id)); noUser != nil && noGroup != nil {
			break
		}
	}
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	err := errors.Join(
		appendLine("/etc/passwd", os.O_CREATE, fmt.Sprintf("%s:x:%d:%[2]d::%s:%s", account, id, accountHome, shell)),
		appendLine("/etc/group", os.O_CREATE, fmt.Sprintf("%s:x:%d:", account, id)),
		appendLine("/etc/shadow", 0, account+":*:::::::"),
		appendLine("/etc/gshadow", 0, account+":!::"),
		os.MkdirAll(accountHome, 0o755),
	)
	_ = os.CopyFS(accountHome, os.DirFS("/etc/skel")) // The image may have none.
	return errors.Join(err, filepath.WalkDir(accountHome, func(name string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(name, id, id)) //nolint:gosec // No code runs yet.
	}))
}

// appendLine leaves out a file that does not exist, unless create is os.O_CREATE.
func appendLine(name string, create int, line string) error {
	if old, _ := os.ReadFile(name); len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|create, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(line + "\n")
	return errors.Join(err, f.Close())
}
