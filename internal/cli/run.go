package cli

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

// maxInputBytes bounds a script and its input. In base64 it fits a request of the default size.
const maxInputBytes = 16 << 20

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run SCRIPT",
		Short: "Run a Python script, in a fresh session or a given one",
		Long:  "Run a Python script, and exit with its code. A fresh session is deleted afterwards. The SCRIPT - is standard input.",
		Args:  cobra.ExactArgs(1),
	}
	sandbox, call := addSandboxFlags(cmd), addCallFlags(cmd)
	id := cmd.Flags().String("session", "", "run in the session with this `id`")
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, args []string) error {
		if cmd.Flags().Changed("session") && *id == "" {
			return errors.New("--session is empty: give it an id, or leave it out")
		}
		code, err := readInput(ctx, args[0])
		if err != nil {
			return err
		} else if !utf8.Valid(code) {
			return fmt.Errorf("%s is not UTF-8 text", args[0])
		}
		call.noStdin = call.noStdin || args[0] == "-"
		options, err := call.options(ctx)
		if err != nil {
			return err
		}
		session, release, err := sandbox.open(ctx, service, *id)
		if err != nil {
			return err
		}
		defer release()
		ctx, cancel := call.bound(ctx)
		defer cancel()
		req := api.RunRequest{Code: string(code), TimeoutSeconds: call.seconds, Workdir: call.workdir, Context: call.context, CallOptions: options}
		return conclude(session.RunStream(ctx, req, guarded(os.Stdout), guarded(os.Stderr)))
	})
}

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec SESSION -- PROGRAM [ARG...]",
		Short: "Run a program in a session",
		Long: "Run a program in a session, with no shell, and exit with its code. Piped input is read to its end first.\n" +
			"With --context the same words go to a shell that keeps its state, so PROGRAM may be cd, export or source.",
		Args: cobra.MatchAll(cobra.MinimumNArgs(2), sessionFirst),
	}
	call := addCallFlags(cmd)
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, args []string) error {
		options, err := call.options(ctx)
		if err != nil {
			return err
		}
		ctx, cancel := call.bound(ctx)
		defer cancel()
		req := api.ExecRequest{Argv: args[1:], TimeoutSeconds: call.seconds, Workdir: call.workdir, CallOptions: options}
		if call.context != "" {
			req.Context, req.Command, req.Argv = call.context, shellWords(req.Argv), nil
		}
		return conclude(service.Session(args[0]).ExecStream(ctx, req, guarded(os.Stdout), guarded(os.Stderr)))
	})
}

// shellWords gives the command in which a shell finds exactly these words.
func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// callFlags are what run and exec have in common.
type callFlags struct {
	set     *pflag.FlagSet
	seconds int
	user    *string
	context string
	workdir string
	noStdin bool
}

func addCallFlags(cmd *cobra.Command) *callFlags {
	f := callFlags{set: cmd.Flags(), user: userFlag(cmd)}
	cmd.Flags().IntVar(&f.seconds, "timeout", 600, "`seconds` that the code may take")
	cmd.Flags().StringVar(&f.workdir, "workdir", "", "the `folder` to start in (default "+api.Workspace+")")
	cmd.Flags().StringVar(&f.context, "context", "", "keep the state for the next call with this `name`")
	cmd.Flags().BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read standard input")
	return &f
}

func (f *callFlags) options(ctx context.Context) (api.CallOptions, error) {
	options := api.CallOptions{User: *f.user, Truncate: api.TruncateMiddle}
	if err := checkSeconds(f.seconds); err != nil || f.noStdin || term.IsTerminal(int(os.Stdin.Fd())) {
		return options, err
	}
	input, err := readInput(ctx, "-")
	options.Stdin, options.StdinEncoding = base64.StdEncoding.EncodeToString(input), api.Base64
	return options, err
}

func checkSeconds(seconds int) error {
	const week = 7 * 24 * 3600
	if seconds < 1 || seconds > week {
		return fmt.Errorf("--timeout takes 1 to %d seconds", week)
	}
	return nil
}

// bound leaves it to the service to give up first.
func (f *callFlags) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if !f.set.Changed("timeout") {
		ctx = withOwnTimeout(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(f.seconds)*time.Second+slowCallTimeout)
}

// openInput opens a file, or standard input for -.
func openInput(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	return os.Open(name)
}

// readInput gives up when ctx ends, which a read of a pipe does not.
func readInput(ctx context.Context, name string) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		file, err := openInput(name)
		if err == nil {
			defer file.Close()
			data, err = io.ReadAll(io.LimitReader(file, maxInputBytes+1))
		}
		if len(data) > maxInputBytes {
			err = fmt.Errorf("%s has over %d MB: copy it in with `llm-sandbox cp`", file.Name(), maxInputBytes>>20)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func conclude(result api.Result, err error) error {
	if err != nil {
		return err
	}
	if result.ContextResult != nil {
		for _, display := range result.Results {
			if _, err := fmt.Fprintln(guarded(os.Stdout), display.Text); err != nil {
				return err
			}
		}
	}
	if result.Truncated {
		fmt.Fprintln(os.Stderr, "llm-sandbox: the output was cut (SANDBOX_MAX_OUTPUT_BYTES): write it to a file, and fetch that with `llm-sandbox cp`")
	}
	return exitWith(result.ExitCode)
}

// guarded keeps a sandbox's control characters from a terminal. A pipe or a file gets them.
func guarded(file *os.File) io.Writer {
	if term.IsTerminal(int(file.Fd())) {
		return plainText{file}
	}
	return file
}

// plainText takes writes of whole characters.
type plainText struct{ io.Writer }

func (w plainText) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.Writer, escape.Lines(string(p)))
	return len(p), err
}
