package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the manual page",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var page strings.Builder
			root := cmd.Root()
			fmt.Fprintf(&page, manHead, roff(root.Version), roff(root.Short), roff(root.Long))
			describeCommands(&page, root)
			page.WriteString(manTail)
			_, err := io.WriteString(cmd.OutOrStdout(), page.String())
			return err
		},
	}
}

const manHead = `.TH LLM\-SANDBOX 1 "" "llm\-sandbox %s"
.ad l
.SH NAME
llm\-sandbox \- %s
.SH SYNOPSIS
.B llm\-sandbox
.I command
.RI [ flags ]
.SH DESCRIPTION
%s
.SH COMMANDS
`

const manTail = `.SH FILES
.TP
.I /etc/llm\-sandbox/llm\-sandbox.env
The settings. The environment, and then .env in the working folder, come before it.
.TP
.I /etc/llm\-sandbox/keys.json
The hashes, quotas and rights of the teams' keys, which the key commands edit.
.TP
.I /run/llm\-sandbox/admin.sock
The admin API, open to root and the group llm\-sandbox.
.TP
.I /var/lib/llm\-sandbox
Images, data sets and the sessions' disks.
.SH EXIT STATUS
0 on success, and 1 on any error or failed check. run, exec and shell exit with the code of what they ran.
.SH SEE ALSO
.BR systemctl (1),
.BR journalctl (1),
.BR nft (8)
`

// describeCommands writes one page for all commands, where cobra's generator would write one each.
func describeCommands(page io.Writer, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		if cmd.HasSubCommands() {
			describeCommands(page, cmd)
			continue
		}
		usage := strings.TrimPrefix(parent.CommandPath()+" "+cmd.Use, cmd.Root().Name()+" ")
		text := cmp.Or(cmd.Long, cmd.Short+".")
		if parent.Name() == "completion" {
			text = cmd.Short + "." // The long text is laid out for a terminal.
		}
		fmt.Fprintf(page, ".TP\n.B %s\n%s\n", roff(usage), roff(text))
		for line := range strings.Lines(cmd.LocalFlags().FlagUsages()) {
			flag, help, _ := strings.Cut(strings.TrimSpace(line), "   ")
			fmt.Fprintf(page, ".RS\n.TP\n.B %s\n%s\n.RE\n", roff(flag), roff(strings.TrimSpace(help)))
		}
	}
}

// roff keeps text from being taken for requests and escapes.
var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n.", "\n\\&.", "\n'", "\n\\&'").Replace
