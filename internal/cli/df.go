package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func dfCommand() *cobra.Command {
	return reportCommand(&cobra.Command{Use: "df", Short: "Show what takes the state disk"}, (*client.Admin).DiskUsage, showDisk)
}

func showDisk(out *table, disk api.DiskUsage) {
	out.row("WHAT", "COUNT", "SIZE", "SEE")
	other := disk.SizeBytes - disk.FreeBytes
	row := func(what string, part api.DiskPart, see string) {
		out.row(what, part.Count, megabytes(part.Bytes), see)
		other -= part.Bytes
	}
	row("Images", disk.Images, "image ls, image prune")
	row("Running sessions", disk.Sessions, "ps --sort disk")
	row("Hibernated sessions", disk.Hibernated, "ps")
	row("Snapshots", disk.Snapshots, "snapshot ls")
	row("Data sets", disk.Datasets, "dataset ls")
	row("Templates", disk.Templates, "")
	row("Programs", disk.Programs, "")
	out.row("Other files, and reserved", "", megabytes(max(other, 0)), "")
	out.row(fmt.Sprintf("%s has %s free of %s. Creates are refused below %s.",
		disk.Path, megabytes(disk.FreeBytes), megabytes(disk.SizeBytes), megabytes(disk.MinFreeBytes)))
}
