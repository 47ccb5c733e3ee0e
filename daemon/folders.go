package daemon

import (
	"cmp"
	"context"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

// below names what lies in a folder as the caller has named the folder.
func below(folder, name string) string { return strings.TrimRight(folder, "/") + "/" + name }

// ListFiles lists a folder.
func (d *Daemon) ListFiles(ctx context.Context, id, path string) (api.Listing, error) {
	path = cmp.Or(path, api.Workspace)
	var list link.Listing
	err := d.fileCall(ctx, id, fileUse{kind: "list", path: path}, func(ctx context.Context, guest *link.Client, folder link.File) (err error) {
		list, err = guest.List(ctx, folder)
		return err
	})
	if err != nil {
		return api.Listing{}, err
	}
	entries := make([]api.Entry, len(list.Entries))
	for i, entry := range list.Entries {
		entry.Path = below(path, entry.Name)
		entries[i] = entry
	}
	return api.Listing{Path: path, Entries: entries, Truncated: list.Truncated}, nil
}

// Stat describes a file, a folder or a link.
func (d *Daemon) Stat(ctx context.Context, id, path string) (entry api.Entry, err error) {
	err = d.fileCall(ctx, id, fileUse{kind: "stat", path: path}, func(ctx context.Context, guest *link.Client, file link.File) (err error) {
		entry, err = guest.Stat(ctx, file)
		return err
	})
	entry.Path = path
	return entry, err
}

// Mkdir makes a folder and its parents. That it exists is no error.
func (d *Daemon) Mkdir(ctx context.Context, id, path string, mode *uint32) (entry api.Entry, err error) {
	err = d.fileCall(ctx, id, fileUse{kind: "mkdir", path: path}, func(ctx context.Context, guest *link.Client, folder link.File) (err error) {
		folder.Mode = mode
		entry, err = guest.Mkdir(ctx, folder)
		return err
	})
	entry.Path = path
	return entry, err
}

// Move gives a file, a folder or a link a new path. It may have to copy, and so is a transfer.
func (d *Daemon) Move(ctx context.Context, id, source, destination string) (entry api.Entry, err error) {
	err = d.transfer(ctx, id, fileUse{"move", source, destination}, func(ctx context.Context, guest *link.Client, file link.File, _ pacer) (err error) {
		entry, err = guest.Move(ctx, file)
		return err
	})
	entry.Path = destination
	return entry, err
}

// Describe hands use the details of what lies at a path, or of depth levels below it. It is for a privileged user.
func (d *Daemon) Describe(ctx context.Context, id, path string, depth int, use func(link.Detail) error) error {
	return d.fileCall(ctx, id, fileUse{kind: "stat", path: path}, func(ctx context.Context, guest *link.Client, file link.File) error {
		file.Depth = depth
		return guest.Describe(ctx, file, use)
	})
}
