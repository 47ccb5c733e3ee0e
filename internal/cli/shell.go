package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell [SESSION]",
		Short: "Open a shell, in a fresh session or a given one",
		Long: "Open a shell, and exit with its code. A fresh session is deleted afterwards.\n" +
			"As with ssh, what runs there can send your terminal anything.",
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), sessionIDs),
	}
	sandbox, user := addSandboxFlags(cmd), userFlag(cmd)
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, _ []string) error {
		if !term.IsTerminal(int(os.Stdin.Fd())) {
			return errors.New("shell needs a terminal: for piped input use `llm-sandbox exec SESSION -- sh`")
		}
		session, release, err := sandbox.open(ctx, service, cmd.Flags().Arg(0))
		if err != nil {
			return err
		}
		defer release()
		return attach(ctx, session.As(*user))
	})
}

// attach joins this terminal to a shell, until that exits.
func attach(ctx context.Context, session *client.Session) error {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer close(resized)
	defer signal.Stop(resized)
	shell, err := session.OpenTerminal(ctx, windowSize())
	if err != nil {
		return err
	}
	defer shell.Close()
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // Only a terminal that has gone refuses.

	// If either of these fails, so does the read below, which says why.
	go func() { _, _ = io.Copy(shell, os.Stdin) }()
	go func() {
		for range resized {
			_ = shell.Resize(windowSize())
		}
	}()
	if _, err := io.Copy(os.Stdout, shell); err != nil {
		return err
	}
	return exitWith(shell.ExitCode())
}

func windowSize() api.TerminalSize {
	cols, rows, err := term.GetSize(int(os.Stdin.Fd()))
	if err != nil || cols == 0 || rows == 0 {
		cols, rows = 80, 24
	}
	return api.TerminalSize{Cols: uint16(cols), Rows: uint16(rows)}
}
