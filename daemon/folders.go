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
	err := d.fileCall(ctx, id, path, func(ctx context.Context, guest *link.Client, folder link.File) (err error) {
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
	err = d.fileCall(ctx, id, path, func(ctx context.Context, guest *link.Client, file link.File) (err error) {
		entry, err = guest.Stat(ctx, file)
		return err
	})
	entry.Path = path
	return entry, err
}

// Mkdir makes a folder and its parents. That it exists is no error.
func (d *Daemon) Mkdir(ctx context.Context, id, path string, mode *uint32) (entry api.Entry, err error) {
	err = d.fileCall(ctx, id, path, func(ctx context.Context, guest *link.Client, folder link.File) (err error) {
		folder.Mode = mode
		entry, err = guest.Mkdir(ctx, folder)
		return err
	})
	entry.Path = path
	return entry, err
}

// Move gives a file, a folder or a link a new path. It may have to copy, and so is a transfer.
func (d *Daemon) Move(ctx context.Context, id, source, destination string) (entry api.Entry, err error) {
	err = d.transfer(ctx, id, source, func(ctx context.Context, guest *link.Client, file link.File, _ pacer) (err error) {
		file.Destination = link.Path(destination)
		entry, err = guest.Move(ctx, file)
		return err
	})
	entry.Path = destination
	return entry, err
}

// Watch emits the changes in a folder until ctx ends or the folder is gone. It first calls begun, from when none is missed.
func (d *Daemon) Watch(ctx context.Context, id, path string, recursive bool, begun func() error, emit func(api.FileEvent) error) error {
	s, folder, err := d.findFile(ctx, id, path)
	if err != nil {
		return err
	}
	folder.Recursive = recursive
	return s.Stream(ctx, func(ctx context.Context, guest *link.Client, accepted func()) error {
		return guest.Watch(ctx, folder, func() error {
			accepted()
			return begun()
		}, func(event api.FileEvent) error {
			if event.Path == "." {
				event.Path = path
			} else {
				event.Path = below(path, event.Path)
			}
			return emit(event)
		})
	})
}
