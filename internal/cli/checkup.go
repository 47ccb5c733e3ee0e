//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/cmd/llm-sandbox/checks"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
	"github.com/llm-sandbox/llm-sandbox/internal/escape"
)

func doctorCommand() *cobra.Command {
	return checkCommand(&cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can provide, and the fix for what it cannot",
		Long: "Say what this host can provide, and the fix for what it cannot.\n" +
			"It changes nothing, and works while the daemon is down. A warning does not make it fail.",
	}, func(ctx context.Context, to checks.Reporter) error {
		var setup checks.Setup
		if setup.Settings, setup.Warnings, setup.Err = config.Load(os.Environ(), config.Files()...); setup.Err == nil {
			setup.Network = config.Network(setup.Settings)
		}
		checks.Doctor(ctx, setup, to)
		return nil
	})
}

func smokeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "smoke", Short: "Create a session, run Python in it, and delete it"}
	return checkCommand(cmd, func(ctx context.Context, to checks.Reporter) error {
		service, err := findService(ctx, "")
		if err == nil {
			checks.Smoke(ctx, service.Public, to)
		}
		return err
	})
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Prove on the live service that sessions are isolated",
		Long: "Prove on the live service that sessions are isolated. It takes root and room for two sessions.\n" +
			"Hostile code runs only after the limits have been read from the host's cgroups.\n" +
			"The network fence is read from the kernel: nothing is sent off the host.",
	}
	through := cmd.Flags().String("through", "", "send the sessions' calls, and the token, to this `URL` of a load balancer or a Service")
	return checkCommand(cmd, func(ctx context.Context, to checks.Reporter) error {
		service, err := findService(ctx, *through)
		if err != nil {
			return err
		}
		return checks.Verify(ctx, service, to)
	})
}

// checkCommand completes cmd as one that prints findings, and fails if any of them does.
func checkCommand(cmd *cobra.Command, run func(context.Context, checks.Reporter) error) *cobra.Command {
	asJSON := jsonFlag(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list := &checklist{out: cmd.OutOrStdout(), Checks: []checks.Finding{}}
		if *asJSON {
			list.out = io.Discard
		}
		err := errors.Join(run(cmd.Context(), list), context.Cause(cmd.Context()))
		if len(list.failed) > 0 {
			err = errors.Join(fmt.Errorf("%s failed: %s", cmd.Name(), strings.Join(list.failed, ", ")), err)
		}
		if list.OK = err == nil; *asJSON {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), list))
		}
		return err
	}
	return cmd
}

// checklist prints each finding as it comes, and keeps them all for JSON.
type checklist struct {
	OK     bool             `json:"ok"`
	Checks []checks.Finding `json:"checks"`

	out          io.Writer
	failed       []string
	stopProgress func()
}

func (c *checklist) Begin(name string) {
	c.stopProgress = showProgress(func() string { return "Checking: " + name })
}

func (c *checklist) End(found checks.Finding) {
	c.stopProgress()
	c.Checks = append(c.Checks, found)
	outcome := string(found.Outcome)
	if found.Outcome == checks.Failed {
		outcome, c.failed = "FAILED", append(c.failed, found.Name)
	}
	const line = "%-8s %-14s %s\n"
	fmt.Fprintf(c.out, line, outcome, found.Name, escape.Text(strings.ReplaceAll(found.Detail, "\n", "; ")))
	if found.Fix != "" {
		fmt.Fprintf(c.out, line, "", "", "Fix: "+escape.Text(found.Fix))
	}
}
