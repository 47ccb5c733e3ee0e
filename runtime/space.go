package runtime

import (
	"context"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/continuity/fs"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// DiskUsage gives what the images, the templates, the data sets and the releases take.
func (r *Runtime) DiskUsage(ctx context.Context) (usage api.DiskUsage, err error) {
	if usage.Images, err = r.imagesUsage(ctx); err != nil {
		return usage, r.unreachable(err)
	}
	for dir, part := range map[string]*api.DiskPart{
		r.templatesDir(): &usage.Templates, DatasetsDir(r.config.StateDir): &usage.Datasets, r.releasesDir(): &usage.Programs,
	} {
		folders, _ := os.ReadDir(dir) // One that is missing holds nothing.
		for _, folder := range folders {
			// One that fails is being removed.
			if used, err := fs.DiskUsage(ctx, filepath.Join(dir, folder.Name())); err == nil && folder.IsDir() && folder.Name()[0] != '.' {
				part.Add(used.Size)
			}
		}
	}
	return usage, ctx.Err()
}

// imagesUsage counts each layer once, packed and unpacked, also if only a session or a snapshot keeps it.
func (r *Runtime) imagesUsage(ctx context.Context) (part api.DiskPart, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	named, err := r.client.ImageService().List(ctx)
	if part.Count = len(named); err != nil {
		return part, err
	}
	err = r.client.ContentStore().Walk(ctx, func(blob content.Info) error {
		part.Bytes += blob.Size
		return nil
	})
	if err != nil {
		return part, err
	}
	layers := r.client.SnapshotService(snapshotter)
	return part, layers.Walk(ctx, func(ctx context.Context, layer snapshots.Info) error {
		if layer.Kind != snapshots.KindCommitted {
			return nil
		}
		used, err := layers.Usage(ctx, layer.Name)
		part.Bytes += used.Size
		return ignoreMissing(err)
	})
}
