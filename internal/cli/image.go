//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// imageTimeout leaves it to the daemon to give up first, and to say why.
const imageTimeout = runtime.ImageTimeout + adminTimeout

func imageCommand() *cobra.Command {
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the images on this host"}
	return parentCommand(&cobra.Command{Use: "image", Short: "List, pull, import and remove images"},
		reportCommand(ls, (*client.Admin).Images, showImages), imagePullCommand(), imageImportCommand(), imageRmCommand(), imagePruneCommand())
}

func imageRmCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "rm IMAGE...",
		Short: "Remove images",
		Long:  "Remove images. It refuses the default one, and any that a session, a snapshot or a template needs.",
		Args:  cobra.MinimumNArgs(1),
	}, imageTimeout, func(ctx context.Context, admin *client.Admin, names []string, out *table) (any, error) {
		removed := api.ImageList{Images: []api.Image{}}
		var refusals error
		for _, name := range names {
			list, err := admin.RemoveImage(ctx, name)
			removed.Images, refusals = append(removed.Images, list.Images...), errors.Join(refusals, err)
		}
		showRemoved(out, removed)
		return removed, refusals
	})
}

func imagePruneCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "prune",
		Short: "Remove the images that are neither allowed nor needed",
		Long: "Remove the images that the settings do not allow, and that no session, snapshot or template needs.\n" +
			"It knows nothing of another daemon that shares the containerd.",
		Args: cobra.NoArgs,
	}, imageTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		return shown(out, func(out *table, removed api.ImageList) {
			if showRemoved(out, removed); len(removed.Images) == 0 {
				out.row("Every image is allowed or needed.")
			}
		})(admin.PruneImages(ctx))
	})
}

func showRemoved(out *table, removed api.ImageList) {
	for _, image := range removed.Images {
		out.row("removed", image.Name)
	}
}

func prepareCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "prepare",
		Short: "Fetch the allowed images, and start one sandbox",
		Long: "Fetch the allowed images that the host lacks, then start one sandbox and end it.\n" +
			"It needs no token and no free slot. Run it before a new host gets calls.",
		Args: cobra.NoArgs,
	}, imageTimeout, func(ctx context.Context, admin *client.Admin, _ []string, out *table) (any, error) {
		defer showProgress(func() string { return "Preparing" })()
		return shown(out, func(out *table, _ api.OK) { out.row("The images are here, and sandboxes start.") })(admin.Prepare(ctx))
	})
}

func imagePullCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "pull IMAGE",
		Short: "Fetch an image from its registry",
		Long:  "Fetch an image from its registry, anew if the host has it. Callers may use it once it is in SANDBOX_ALLOWED_IMAGES.",
		Args:  cobra.ExactArgs(1),
	}, imageTimeout, func(ctx context.Context, admin *client.Admin, args []string, out *table) (any, error) {
		defer showProgress(func() string { return "Pulling " + args[0] })()
		return shown(out, showImages)(admin.PullImage(ctx, args[0]))
	})
}

func imageImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Store the images of an OCI or Docker archive",
		Long:  "Store the images of an OCI or Docker archive, which may be compressed. The FILE - is standard input.",
		Args:  cobra.ExactArgs(1),
	}
	name := cmd.Flags().String("name", "", "store the first image under this `name`, not its own")
	return adminCommand(cmd, imageTimeout, func(ctx context.Context, admin *client.Admin, args []string, out *table) (any, error) {
		if args[0] == "-" && term.IsTerminal(int(os.Stdin.Fd())) {
			return nil, errors.New("standard input is a terminal: pipe an archive in, or name a file")
		}
		file, err := openInput(args[0])
		if err != nil {
			return nil, err
		}
		defer file.Close()
		archive := &upload{from: file}
		defer showProgress(archive.describe)()
		return shown(out, showImages)(admin.ImportImage(ctx, *name, archive))
	})
}

// upload counts what is read through it.
type upload struct {
	from  io.Reader
	bytes atomic.Int64
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	u.bytes.Add(int64(n))
	u.ended.Store(err != nil)
	return n, err
}

func (u *upload) describe() string {
	if u.ended.Load() {
		return "Unpacking " + megabytes(u.bytes.Load())
	}
	return "Importing: " + megabytes(u.bytes.Load()) + " read"
}

func showImages(out *table, list api.ImageList) {
	out.row("IMAGE", "DIGEST", "SIZE", "AGE", "ALLOWED")
	for _, image := range list.Images {
		allowed := map[bool]string{true: "yes", false: "no"}[image.Allowed]
		out.row(image.Name, fmt.Sprintf("%.19s", image.Digest), megabytes(image.SizeBytes), span(time.Since(image.UpdatedAt)), allowed)
	}
}
