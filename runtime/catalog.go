package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/llm-sandbox/llm-sandbox/api"
)

// SameImage reports whether two names spell one image. A digest outweighs a tag,
// as it does in a pull. A name that does not parse is the same as none.
func SameImage(a, b string) bool {
	fullA, errA := fullName(a)
	fullB, errB := fullName(b)
	return errA == nil && errB == nil && fullA == fullB
}

// Images lists the images that containerd has.
func (r *Runtime) Images(ctx context.Context) ([]api.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	stored, err := r.client.ListImages(ctx)
	if err != nil {
		return nil, r.unreachable(err)
	}
	list := make([]api.Image, len(stored))
	for i, image := range stored {
		list[i] = describeImage(ctx, image)
	}
	return list, nil
}

func describeImage(ctx context.Context, image containerd.Image) api.Image {
	size, _ := image.Usage(ctx, containerd.WithUsageManifestLimit(1), containerd.WithSnapshotUsage()) // One that is incomplete is listed all the same.
	return api.Image{Name: image.Name(), Digest: image.Target().Digest.String(), SizeBytes: size, UpdatedAt: image.Metadata().UpdatedAt}
}

// RemoveImage removes the name of an image, and waits until containerd has freed what nothing else keeps.
func (r *Runtime) RemoveImage(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, ImageTimeout)
	defer cancel()
	r.images.Delete(name)
	if err := r.client.ImageService().Delete(ctx, name, images.SynchronousDelete()); ignoreMissing(err) != nil {
		return fmt.Errorf("remove %s: %w", name, err)
	}
	return nil
}

// PullImage fetches an image, whether or not the host has one of that name.
func (r *Runtime) PullImage(ctx context.Context, name string) (api.Image, error) {
	name, err := fullName(name)
	if err != nil {
		return api.Image{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, ImageTimeout)
	defer cancel()
	image, err := r.pull(ctx, name)
	if err != nil {
		return api.Image{}, err
	}
	return describeImage(ctx, image), nil
}

// ImportImages stores the images of an OCI or Docker archive: the first under
// name, or if that is empty each under its own.
func (r *Runtime) ImportImages(ctx context.Context, name string, file io.Reader) ([]api.Image, error) {
	return r.importImages(ctx, name, file, false)
}

func (r *Runtime) importImages(ctx context.Context, name string, file io.Reader, bundled bool) ([]api.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, ImageTimeout)
	defer cancel()
	ctx, release, err := r.client.WithLease(ctx)
	if err != nil {
		return nil, r.unreachable(err)
	}
	defer release(context.WithoutCancel(ctx)) //nolint:errcheck // A lease expires by itself.
	manifests, err := r.storeArchive(ctx, file)
	if err != nil {
		return nil, fmt.Errorf("read the archive: %w: give the output of `docker save`, or an OCI archive", err)
	}
	// Beside its images, an archive may list signatures and the like, which have no name.
	named := slices.DeleteFunc(slices.Clone(manifests), func(manifest ocispec.Descriptor) bool { return nameOf(manifest) == "" })
	switch {
	case len(named) > 0:
		manifests = named
	case name == "":
		return nil, errors.New("the archive does not name its image: give a name")
	}
	if name != "" {
		manifests = manifests[:1]
	}
	var imported []api.Image
	for _, manifest := range manifests {
		own := cmp.Or(name, nameOf(manifest))
		image := images.Image{Target: manifest}
		if bundled {
			image.Labels = map[string]string{bundledLabel: manifest.Digest.String()}
		}
		if image.Name, err = fullName(own); err == nil {
			image, err = r.publishImage(ctx, image)
		}
		if err != nil {
			return nil, err
		}
		imported = append(imported, describeImage(ctx, containerd.NewImage(r.client, image)))
	}
	return imported, nil
}

func nameOf(manifest ocispec.Descriptor) string {
	return cmp.Or(manifest.Annotations[images.AnnotationImageName], manifest.Annotations[ocispec.AnnotationRefName])
}

func (r *Runtime) storeArchive(ctx context.Context, file io.Reader) ([]ocispec.Descriptor, error) {
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	index, err := archive.ImportIndex(ctx, r.client.ContentStore(), plain)
	if err != nil {
		return nil, err
	}
	manifests, err := images.Children(ctx, r.client.ContentStore(), index)
	if err == nil && len(manifests) == 0 {
		err = errors.New("it holds no image")
	}
	return manifests, err
}

// publishImage names an image last, so that no create meets it half unpacked.
func (r *Runtime) publishImage(ctx context.Context, image images.Image) (images.Image, error) {
	store := r.client.ContentStore()
	// These labels keep containerd from collecting the layers.
	keep := images.SetChildrenLabels(store, images.FilterPlatforms(images.ChildrenHandler(store), platforms.Default()))
	// An amd64 host can run 386 too, which `docker save` lists without its layers. So only the best match counts.
	if err := images.Walk(ctx, images.LimitManifests(keep, platforms.Default(), 1), image.Target); err != nil {
		return image, err
	}
	if _, err := r.unpack(ctx, containerd.NewImage(r.client, image)); err != nil {
		return image, err
	}
	stored, err := r.client.ImageService().Create(ctx, image)
	if errdefs.IsAlreadyExists(err) {
		return r.client.ImageService().Update(ctx, image)
	}
	return stored, err
}
