package daemon

import (
	"context"
	"io"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
	"github.com/llm-sandbox/llm-sandbox/runtime"
)

// Images lists the images on the host.
func (d *Daemon) Images(ctx context.Context) (api.ImageList, error) {
	images, err := d.host.Runtime.Images(ctx)
	return d.imageList(ctx, images, err)
}

// PullImage fetches an image, anew if the host has it. Sessions keep the one they have.
func (d *Daemon) PullImage(ctx context.Context, name string) (api.ImageList, error) {
	image, err := d.host.Runtime.PullImage(ctx, name)
	return d.imageList(ctx, []api.Image{image}, err)
}

// ImportImage stores the images of an archive: under name, or else under their own.
func (d *Daemon) ImportImage(ctx context.Context, name string, archive io.Reader) (api.ImageList, error) {
	images, err := d.host.Runtime.ImportImages(ctx, name, archive)
	return d.imageList(ctx, images, err)
}

func (d *Daemon) imageList(ctx context.Context, images []api.Image, err error) (api.ImageList, error) {
	if err != nil {
		return api.ImageList{}, session.BackendError(ctx, err)
	}
	list := api.ImageList{Images: []api.Image{}}
	for _, image := range images {
		_, image.Allowed = allowedImage(d.Settings(), image.Name)
		list.Images = append(list.Images, image)
	}
	return list, nil
}

// allowedImage gives an image's name as the settings spell it, if they allow it.
func allowedImage(settings *Settings, name string) (string, bool) {
	for _, allowed := range append([]string{settings.Image}, settings.AllowedImages...) {
		if name == allowed || runtime.SameImage(name, allowed) {
			return allowed, true
		}
	}
	return "", false
}
