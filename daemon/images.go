package daemon

import (
	"context"
	"errors"
	"io"
	"slices"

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

// imageKeeper is a Runtime whose images can be removed.
type imageKeeper interface {
	RemoveImage(ctx context.Context, name string) error
	IsBundled(name string) bool
	Templates() ([]runtime.Stored, error)
}

var (
	_ imageKeeper  = (*runtime.Runtime)(nil)
	_ diskReporter = (*runtime.Runtime)(nil)
)

func (d *Daemon) isBundled(name string) bool {
	keeper, ok := d.host.Runtime.(imageKeeper)
	return ok && keeper.IsBundled(name)
}

// RemoveImage removes an image that nothing needs.
func (d *Daemon) RemoveImage(ctx context.Context, name string) (api.ImageList, error) {
	removed, err := d.removeImages(ctx, func(image api.Image, neededBy string) (bool, error) {
		named := runtime.SameImage(name, image.Name)
		if named && neededBy != "" {
			return false, api.Errorf(api.CodeImageInUse, "%s is not removed: %s", image.Name, neededBy)
		}
		return named, nil
	})
	if err == nil && len(removed.Images) == 0 {
		err = api.Errorf(api.CodeImageNotFound, "no such image: %.200q: `llm-sandbox image ls` lists them", name)
	}
	return removed, err
}

// PruneImages removes the images that the settings do not allow, and that nothing needs.
func (d *Daemon) PruneImages(ctx context.Context) (api.ImageList, error) {
	return d.removeImages(ctx, func(image api.Image, neededBy string) (bool, error) { return !image.Allowed && neededBy == "", nil })
}

// removeImages gives those that choose has picked. Should a create come between, containerd keeps the layers that it has taken.
func (d *Daemon) removeImages(ctx context.Context, choose func(image api.Image, neededBy string) (bool, error)) (api.ImageList, error) {
	removed := api.ImageList{Images: []api.Image{}}
	keeper, ok := d.host.Runtime.(imageKeeper)
	if !ok {
		return removed, api.Errorf(api.CodeBackend, "this backend cannot remove images")
	}
	all, err := d.Images(ctx)
	if err != nil {
		return removed, err
	}
	uses, err := d.imageUses(keeper)
	if err != nil {
		return removed, session.BackendError(ctx, err)
	}
	for _, image := range all.Images {
		chosen, err := choose(image, d.imageNeededBy(image, uses))
		if chosen {
			err = keeper.RemoveImage(ctx, image.Name)
			removed.Images = append(removed.Images, image)
		}
		if err != nil {
			return api.ImageList{}, session.BackendError(ctx, err)
		}
	}
	if len(removed.Images) > 0 {
		d.log.InfoContext(ctx, "images removed", "images", removed.Images)
	}
	return removed, nil
}

// imageID is an image's name and digest. A name that has moved to another digest no longer stands for the old image.
type imageID struct{ name, digest string }

// imageUses says, for each image that is in use, what one thing uses it.
func (d *Daemon) imageUses(keeper imageKeeper) (map[imageID]string, error) {
	uses := map[imageID]string{}
	use := func(image runtime.Image, by string) { uses[imageID{image.Name, image.Digest}] = by }
	// Sessions come before checkpoints, because a checkpoint is written while its session exists.
	sessions := d.sessions.all()
	templates, err := keeper.Templates()
	stored, storedErr := d.host.Runtime.Checkpoints()
	for _, s := range sessions {
		if state := s.State(); state == session.Pooled || state == session.Booting {
			use(s.Image, "a sandbox that waits for a create needs it: take it out of SANDBOX_ALLOWED_IMAGES, and reload")
		}
	}
	for _, each := range slices.Concat(templates, stored) {
		by := "snapshot " + each.Name + " needs it"
		if slices.Contains(templates, each) {
			by = "a template needs it, for up to an hour after its last use, or until a drain"
		}
		// One that cannot be read cannot be restored. containerd keeps its layers all the same.
		if c, err := d.host.Runtime.ReadCheckpoint(each.Name); err == nil {
			use(c.Image, by)
		}
	}
	for _, s := range sessions {
		if s.State().Live() {
			use(s.Image, "session "+s.ID+" needs it")
		}
	}
	return uses, errors.Join(err, storedErr)
}

func (d *Daemon) imageNeededBy(image api.Image, uses map[imageID]string) string {
	switch {
	case runtime.SameImage(image.Name, d.Settings().Image):
		return "it is the default, SANDBOX_IMAGE"
	case d.isBundled(image.Name):
		return "it comes with the package llm-sandbox-image, and would be imported again"
	}
	return uses[imageID{image.Name, image.Digest}]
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
