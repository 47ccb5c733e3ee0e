package checks

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// shortToken is the length below which a token can be guessed.
const shortToken = 16

// doctor holds what the checks that depend on the settings share.
type doctor struct {
	*config.Settings
	// status is nil unless the daemon has answered.
	status *api.HostStatus
}

func (d *doctor) token() Finding {
	const makeOne = "make one with `openssl rand -hex 32`"
	fromFile := d.Token == "" && d.TokenFile != ""
	if err := d.ReadTokenFile(); err != nil {
		return failed("%v", err)
	}
	if _, required, err := d.CountKeys(); required && d.Token == "" && d.PreviousToken == "" {
		if err != nil {
			return skipped("there is none, and the keys cannot be read")
		}
		return passed("there is none, so every caller needs a key")
	}
	if err := d.CheckListeners(); err != nil {
		return failed("%v", err)
	}
	odd := config.Warnings(&config.Settings{Token: d.Token, PreviousToken: d.PreviousToken})
	switch info, err := os.Stat(d.TokenFile); {
	case d.Token == "":
		return warning("there is none, so every user of this host can run code").fix("%s, and set LLM_SANDBOX_TOKEN", makeOne)
	case fromFile && err == nil && info.Mode()&0o007 != 0:
		return failed("%s is open to every user", d.TokenFile).fix("run `chmod 600 %s`, and change the token", d.TokenFile)
	case len(odd) > 0:
		return warning("%s", odd[0]).fix("leave only the token itself, and reload")
	case len(d.Token) < shortToken:
		return warning("it is short enough to guess").fix(makeOne)
	case d.PreviousToken != "":
		return warning("the previous one is still valid").fix("remove it once all callers have the new one, and reload")
	}
	return passed("one is set")
}

func (d *doctor) keys() Finding {
	count, required, err := d.CountKeys()
	switch info, absent := os.Stat(d.KeysFile); {
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return skipped("only root can read them")
	case err != nil:
		return failed("%v", err).fix("correct or restore it; until then a running daemon keeps the keys that it has, and a stopped one does not start")
	case absent != nil && required:
		return warning("this host has had keys, but %s is gone, so none works", d.KeysFile).fix("restore it, or run `llm-sandbox key create`")
	case absent != nil:
		return passed("there are none")
	case info.Mode()&0o002 != 0:
		return failed("every user can write %s", d.KeysFile).fix("run `chmod 600 %s`, and check `llm-sandbox key ls`", d.KeysFile)
	}
	return passed("%d in %s", count, d.KeysFile)
}

func (d *doctor) services() Finding {
	switch err := d.ReadServicesFile(); {
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return skipped("only root can read them")
	case err != nil:
		return failed("%v", err).fix("correct it; until then a running daemon keeps the services that it has, and a stopped one does not start")
	case len(d.Services) == 0:
		return passed("there are none")
	case d.ServicesExposed():
		return failed("%s is open to every user", d.ServicesFile).fix("run `chmod 600 %s`, and change its credentials", d.ServicesFile)
	}
	return passed("%d in %s", len(d.Services), d.ServicesFile)
}

// stopped asks the daemon's lock. A call to a socket that systemd holds would start it.
func (d *doctor) stopped() bool {
	lock, err := os.Open(filepath.Join(d.StateDir, "daemon.lock"))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer lock.Close()
	return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil
}

func (d *doctor) daemon(ctx context.Context) Finding {
	if d.stopped() {
		return warning("it is not running").fix("run `systemctl start llm-sandbox`, or `llm-sandbox serve --dev`")
	}
	status, err := client.NewAdmin(d.AdminSocket).Status(ctx)
	if err != nil {
		return failed("%v", err).fix("wait if it has just been started, or see `journalctl -u llm-sandbox`")
	}
	d.status = &status
	switch {
	case status.Draining:
		return warning("it is draining").fix("run `llm-sandbox undrain`")
	case !status.Ready:
		return failed("%s", status.Detail)
	}
	return passed("version %s is ready", status.Version)
}

func (d *doctor) privateContainerd() bool {
	return d.ContainerdAddress == runtime.PrivateAddress(d.RunDir)
}

func (d *doctor) containerd(ctx context.Context) Finding {
	switch err := runtime.Ping(ctx, d.ContainerdAddress); {
	case err == nil:
		return passed("it answers at %s", d.ContainerdAddress)
	case os.Geteuid() != 0:
		return skipped("only root may ask it")
	case !d.privateContainerd():
		return failed("it does not answer at %s", d.ContainerdAddress).fix("start it, or unset SANDBOX_CONTAINERD_ADDRESS to use the private one")
	case d.stopped():
		return warning("the private one is not running").fix("start the daemon, which starts it too")
	}
	return failed("it does not answer at %s", d.ContainerdAddress).fix("run `systemctl restart llm-sandbox-containerd`")
}

func (d *doctor) image(ctx context.Context) Finding {
	bundled, archive := runtime.SameImage(d.Image, "llm-sandbox-runtime"), filepath.Join(d.LibDir, "image.tar")
	fix := "run `llm-sandbox image pull " + d.Image + "`"
	if bundled {
		fix = "install the package llm-sandbox-image, or run `make setup`; then reload"
	}
	if d.status == nil {
		switch {
		case !bundled:
			return skipped("only a running daemon can say whether the host has %s", d.Image)
		case exists(archive):
			return passed("the daemon imports %s when it starts", archive)
		}
		return warning("there is no %s, so the daemon has only what was imported before", archive).fix("%s", fix)
	}
	list, err := client.NewAdmin(d.AdminSocket).Images(ctx)
	if err != nil {
		return failed("%v", err)
	}
	for _, image := range list.Images {
		if runtime.SameImage(image.Name, d.Image) {
			return passed("the host has %s", d.Image)
		}
	}
	if bundled {
		return failed("the host lacks %s", d.Image).fix("%s", fix)
	}
	return warning("the host lacks %s, so the first session waits for a pull", d.Image).fix("%s", fix)
}

func (d *doctor) listeners() Finding {
	if d.TLSCert != "" {
		pair, err := tls.LoadX509KeyPair(d.TLSCert, d.TLSKey)
		if err != nil {
			return failed("%v", err).fix("check SANDBOX_TLS_CERT and SANDBOX_TLS_KEY")
		}
		if end := pair.Leaf.NotAfter; time.Now().After(end) {
			return failed("the certificate expired on %s", end.Format(time.DateOnly)).fix("renew %s, and reload", d.TLSCert)
		}
	}
	if d.status != nil {
		return passed("%s", strings.Join(d.status.Listeners, ", "))
	}
	for _, address := range d.Listen {
		if strings.HasPrefix(address, "unix:") {
			continue
		}
		l, err := net.Listen("tcp", address)
		if errors.Is(err, syscall.EADDRINUSE) {
			return warning("%s is taken", address).fix("nothing if llm-sandbox.socket holds it; else see `ss -tlnp`, or change SANDBOX_LISTEN")
		} else if err != nil {
			return failed("%v", err).fix("set SANDBOX_LISTEN to an address of this host")
		}
		_ = l.Close()
	}
	return passed("free to use: %s", strings.Join(d.Listen, ", "))
}
