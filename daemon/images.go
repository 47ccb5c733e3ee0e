package daemon

import (
	"context"
	"io"
	"slices"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Images lists the images on the host.
func (d *Daemon) Images(ctx context.Context) (api.ImageList, error) {
	images, err := d.runtime.Images(ctx)
	return d.imageList(ctx, images, err)
}

// PullImage fetches an image, anew if the host has it. Sessions keep the one they have.
func (d *Daemon) PullImage(ctx context.Context, name string) (api.ImageList, error) {
	image, err := d.runtime.PullImage(ctx, name)
	return d.imageList(ctx, []api.Image{image}, err)
}

// ImportImage stores the images of an archive: under name, or else under their own.
func (d *Daemon) ImportImage(ctx context.Context, name string, archive io.Reader) (api.ImageList, error) {
	images, err := d.runtime.ImportImages(ctx, name, archive)
	return d.imageList(ctx, images, err)
}

func (d *Daemon) imageList(ctx context.Context, images []api.Image, err error) (api.ImageList, error) {
	if err != nil {
		return api.ImageList{}, backendError(ctx, err)
	}
	settings := d.Settings()
	list := api.ImageList{Images: []api.Image{}}
	for _, image := range images {
		is := func(name string) bool { return runtime.SameImage(name, image.Name) }
		image.Allowed = is(settings.Image) || slices.ContainsFunc(settings.AllowedImages, is)
		list.Images = append(list.Images, image)
	}
	return list, nil
}
