package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api/server"
	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/netns"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// containerdWait is how long a start waits for containerd, which may be starting too.
const containerdWait = 20 * time.Second

// tokenVariable stands in the curl line for a token that the operator chose, which is never printed.
const tokenVariable = "$LLM_SANDBOX_TOKEN"

func serveCommand() *cobra.Command {
	var dev bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long:  "Run the daemon in the foreground. Settings come from the environment, then from .env.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), dev) },
	}
	cmd.Flags().BoolVar(&dev, "dev", false, "start the private containerd, make up a token if none is set, and print a curl line")
	return cmd
}

func serve(ctx context.Context, dev bool) error {
	settings, warnings, err := loadSettings()
	if err != nil {
		return err
	}
	log := newLogger(settings)
	for _, warning := range warnings {
		log.Warn(warning)
	}
	reportVitals(ctx, log)
	shownToken := tokenVariable
	if dev && settings.Token == "" {
		settings.Token = rand.Text()
		shownToken = settings.Token
	}
	if err := settings.CheckListeners(); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("serve starts sandboxes, which takes root: run it with sudo")
	}
	lock, err := lockState(settings.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()

	rt, err := openRuntime(ctx, settings, dev, log)
	if err != nil {
		return err
	}
	defer rt.Close()
	d, err := daemon.New(ctx, settings, rt, netns.New(networkConfig(settings), log), log)
	if err != nil {
		return err
	}
	defer d.Close()

	httpServer := server.NewHTTPServer(server.New(d, log), log)
	defer httpServer.Close()
	failed := make(chan error, len(settings.Listen))
	for i, address := range settings.Listen {
		l, err := server.Listen(address)
		if err != nil {
			return fmt.Errorf("%w: check SANDBOX_LISTEN", err)
		}
		go func() { failed <- httpServer.Serve(l) }()
		log.Info("listening", "address", addressOf(l), "version", version)
		if dev && i == 0 {
			printCurl(os.Stdout, l, shownToken)
		}
	}

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	log.Info("stopping: calls in flight may finish, and sessions go on")
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Duration(settings.MaxExecSeconds)*time.Second+time.Minute)
	defer cancel()
	return httpServer.Shutdown(finish)
}

// lockState keeps a second daemon away from a state folder.
func lockState(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w: check SANDBOX_STATE_DIR", err)
	}
	f, err := os.OpenFile(filepath.Join(dir, "daemon.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("another daemon is using %s: stop it, or set another SANDBOX_STATE_DIR", dir)
	}
	return f, nil
}

// openRuntime gives a runtime whose containerd answers and has the default image.
func openRuntime(ctx context.Context, settings *daemon.Settings, startContainerd bool, log *slog.Logger) (*runtime.Runtime, error) {
	config := runtimeConfig(settings)
	rt, err := runtime.Open(config)
	if err != nil {
		return nil, err
	}
	if startContainerd && config.Address == runtime.PrivateAddress(config.RunDir) {
		err = runtime.EnsureContainerd(ctx, config)
	}
	if err == nil {
		err = awaitContainerd(ctx, rt)
	}
	if err == nil {
		err = rt.ImportBundled(ctx, log)
	}
	if err != nil {
		return nil, errors.Join(err, rt.Close())
	}
	return rt, nil
}

func awaitContainerd(ctx context.Context, rt *runtime.Runtime) error {
	ctx, cancel := context.WithTimeout(ctx, containerdWait)
	defer cancel()
	for {
		err := rt.Ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// addressOf spells the address of l as SANDBOX_LISTEN does.
func addressOf(l net.Listener) string {
	if l.Addr().Network() == "unix" {
		return "unix:" + l.Addr().String()
	}
	return l.Addr().String()
}

func printCurl(w io.Writer, l net.Listener, token string) {
	target := "http://" + l.Addr().String()
	if l.Addr().Network() == "unix" {
		target = "--unix-socket '" + strings.ReplaceAll(l.Addr().String(), "'", `'\''`) + "' http://localhost"
	}
	step := "Make a session"
	if token == tokenVariable {
		step = "Export LLM_SANDBOX_TOKEN as it is set here, and make a session"
	}
	fmt.Fprintf(w, "\nllm-sandbox is ready. %s:\n\ncurl -X POST -H \"Authorization: Bearer %s\" %s/sessions\n\n", step, token, target)
}
