package cli

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
)

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp FROM TO",
		Short: "Copy a file or a folder into or out of a session",
		Long: "Copy a file or a folder into or out of a session. One side is SESSION:PATH, where a relative path starts at " + api.Workspace + ",\n" +
			"and ~ is the user's home.\n" +
			"A file goes into TO if that is a folder or ends in a slash. A folder's content is merged into TO.",
		Args: cobra.ExactArgs(2),
	}
	maxMB := cmd.Flags().Uint32("max-size", 4096, "the most `MB` to take from a session")
	user := userFlag(cmd)
	return callerCommand(cmd, func(ctx context.Context, service *client.Client, args []string) error {
		service = service.As(*user)
		source, from := locate(service, args[0])
		target, to := locate(service, args[1])
		switch {
		case (source == nil) == (target == nil):
			return errors.New("exactly one side must be SESSION:PATH, with a session's whole id")
		case target != nil:
			return copyIn(ctx, target, from, to)
		default:
			return copyOut(ctx, source, from, to, &receiver{room: int64(*maxMB) << 20})
		}
	})
}

// locate gives no session for a path of this machine.
func locate(service *client.Client, arg string) (*client.Session, string) {
	id, name, found := strings.Cut(arg, ":")
	if !found || !api.ValidSessionID(id) {
		return nil, arg
	} else if name == "" {
		name = api.Workspace
	}
	return service.Session(id), name
}

func copyIn(ctx context.Context, session *client.Session, from, to string) error {
	info, err := os.Stat(from)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return copyFolderIn(ctx, session, from, to)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is neither a file nor a folder", from)
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	// Whatever else is wrong with the path, the upload says.
	if _, err := session.ReadFileStart(ctx, to, 1); api.CodeOf(err) == api.CodeIsDirectory || strings.HasSuffix(to, "/") {
		to = strings.TrimSuffix(to, "/") + "/" + filepath.Base(from) // path.Join would turn ./~ into the home.
	}
	return session.Upload(ctx, to, file, client.WithMode(info.Mode().Perm()))
}

func copyFolderIn(ctx context.Context, session *client.Session, from, to string) error {
	packed, packing := io.Pipe()
	defer packed.Close()
	go func() {
		archive := tar.NewWriter(packing)
		if err := archive.AddFS(os.DirFS(from)); err != nil {
			packing.CloseWithError(fmt.Errorf("pack %s: %w", from, err))
		} else {
			packing.CloseWithError(archive.Close())
		}
	}()
	return session.UploadArchive(ctx, to, packed)
}

func copyOut(ctx context.Context, session *client.Session, from, to string, r *receiver) error {
	content, err := session.Download(ctx, from)
	isFolder := api.CodeOf(err) == api.CodeIsDirectory
	if isFolder {
		content, err = session.DownloadArchive(ctx, from)
	}
	if err != nil {
		return err
	}
	defer content.Close()
	if isFolder {
		return r.within(to, func() error { return r.unpack(content) })
	}
	if info, err := os.Stat(to); (err == nil && info.IsDir()) || strings.HasSuffix(to, "/") {
		to = filepath.Join(to, path.Base(from))
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Lstat(to); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and would be replaced: name another", to)
	} else if err == nil {
		mode = info.Mode()
	}
	return r.within(filepath.Dir(to), func() error { return r.file(filepath.Base(to), mode, content) })
}
