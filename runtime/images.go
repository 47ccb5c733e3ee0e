package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	hosts "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	dockerconfig "github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/opencontainers/image-spec/identity"
)

const (
	// ImageTimeout bounds the download and unpacking of one image.
	ImageTimeout = 15 * time.Minute
	// hostsDir is where containerd's users describe mirrors and private CAs.
	hostsDir = "/etc/containerd/certs.d"
)

// Image is an image that is unpacked and ready.
type Image struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
	// Layers names the snapshot that a sandbox's root is made from.
	Layers string   `json:"layers"`
	Env    []string `json:"env,omitempty"`
	// User is its USER, which only the full profile follows.
	User string `json:"user,omitempty"`
}

// fullName spells name as containerd stores it.
func fullName(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("image %q: %w: check SANDBOX_IMAGE and SANDBOX_ALLOWED_IMAGES", name, err)
	}
	return ref.String(), nil
}

// Image makes the named image ready, and pulls it if the host lacks it.
func (r *Runtime) Image(ctx context.Context, name string) (Image, error) {
	name, err := fullName(name)
	if err != nil {
		return Image{}, err
	}
	lookup, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	stored, err := r.client.ImageService().Get(lookup, name)
	if err != nil && !errdefs.IsNotFound(err) {
		return Image{}, r.unreachable(err)
	}
	if known, ok := r.images.Load(name); ok && known.(Image).Digest == stored.Target.Digest.String() {
		return known.(Image), nil
	}
	// One pull serves all who wait for it, and goes on if they give up.
	done := r.pulls.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ImageTimeout)
		defer cancel()
		image, err := r.client.GetImage(ctx, name)
		if errdefs.IsNotFound(err) {
			image, err = r.pull(ctx, name)
		}
		if err != nil {
			return Image{}, err
		}
		return r.unpack(ctx, image)
	})
	select {
	case result := <-done:
		return result.Val.(Image), result.Err
	case <-ctx.Done():
		return Image{}, context.Cause(ctx)
	}
}

func (r *Runtime) unpack(ctx context.Context, image containerd.Image) (Image, error) {
	unpacked, err := image.IsUnpacked(ctx, snapshotter)
	if err == nil && !unpacked {
		err = image.Unpack(ctx, snapshotter)
	}
	if err != nil {
		return Image{}, fmt.Errorf("unpack %s: %w", image.Name(), err)
	}
	config, err := image.Spec(ctx)
	if err != nil {
		return Image{}, fmt.Errorf("read the config of %s: %w", image.Name(), err)
	}
	ready := Image{
		Name:   image.Name(),
		Digest: image.Target().Digest.String(),
		Layers: identity.ChainID(config.RootFS.DiffIDs).String(),
		Env:    config.Config.Env,
		User:   config.Config.User,
	}
	r.images.Store(ready.Name, ready)
	return ready, nil
}

func (r *Runtime) pull(ctx context.Context, name string) (containerd.Image, error) {
	// No registry has this one, and a stranger's of that name must not run.
	if name == bundledImage {
		return nil, errors.New("the default image is missing: install the package llm-sandbox-image, or run `make setup` and `llm-sandbox reload`")
	}
	resolver := docker.NewResolver(docker.ResolverOptions{
		Hosts: hosts.ConfigureHosts(ctx, hosts.HostOptions{Credentials: r.credentials, HostDir: hosts.HostDirFromRoot(hostsDir)}),
	})
	image, err := r.client.Pull(ctx, name, containerd.WithResolver(resolver), containerd.WithPullUnpack, containerd.WithPullSnapshotter(snapshotter))
	if err != nil {
		return nil, fmt.Errorf("pull %s: %w: check the name in SANDBOX_IMAGE or SANDBOX_ALLOWED_IMAGES, "+
			"that this host reaches the registry, and the credentials in SANDBOX_REGISTRY_AUTH_FILE", name, err)
	}
	return image, nil
}

// credentials reads the file for each pull, because registry tokens expire.
func (r *Runtime) credentials(host string) (user, secret string, err error) {
	file, err := r.loadAuthFile()
	if err != nil {
		return "", "", fmt.Errorf("read registry credentials: %w", err)
	}
	if host == "registry-1.docker.io" {
		host = "https://index.docker.io/v1/" // as `docker login` stores it
	}
	auth, err := file.GetAuthConfig(host)
	if auth.IdentityToken != "" {
		return "", auth.IdentityToken, err
	}
	return auth.Username, auth.Password, err
}

// DefaultAuthFiles are where a daemon without a RegistryAuthFile finds credentials:
// one that has this process's environment, and one that systemd has started.
func DefaultAuthFiles() []string {
	return []string{filepath.Join(dockerconfig.Dir(), dockerconfig.ConfigFileName), "/root/.docker/" + dockerconfig.ConfigFileName}
}

func (r *Runtime) loadAuthFile() (*configfile.ConfigFile, error) {
	if r.config.RegistryAuthFile == "" {
		return dockerconfig.Load("")
	}
	f, err := os.Open(r.config.RegistryAuthFile)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return dockerconfig.LoadFromReader(f)
}
