package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/api/mcp"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve Python, bash and file tools to an MCP client",
		Long: "Serve Python, bash and file tools to an MCP client, on standard input and output.\n" +
			"The session is made on first use and deleted on exit. Only these flags set its network and limits.",
		Args: cobra.NoArgs,
	}
	sandbox, options := addSandboxFlags(cmd), mcp.Config{}
	cmd.Flags().IntVar(&options.TimeoutSeconds, "timeout", 120, "`seconds` that each run of code may take")
	cmd.Flags().Int64Var(&options.MaxOutputBytes, "max-output", 20_000, "`bytes` of each stream or file that a call gives")
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, _ []string) error {
		if err := checkSeconds(options.TimeoutSeconds); err != nil {
			return err
		} else if options.MaxOutputBytes < 100 || options.MaxOutputBytes > 1_000_000 {
			return errors.New("--max-output takes 100 to 1000000 bytes")
		}
		options.Version = cmd.Root().Version
		options.Open = func(ctx context.Context) (*client.Session, func(), error) {
			session, release, err := borrow(ctx, service, sandbox.request())
			return session, release, explainPublic(err)
		}
		return mcp.Serve(ctx, options)
	})
}
