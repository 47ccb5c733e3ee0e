package daemon

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/session"
)

// oneShotMargin is what a one-shot sandbox may live beyond its script's
// timeout, for its files and for waiting its turn.
const oneShotMargin = 10 * time.Minute

// Upload is a file to write, decoded.
type Upload struct {
	Path    string
	Content []byte
	Mode    *uint32
	// User is empty for that of the run.
	User string
}

// RunOnce runs a script in a fresh sandbox. uploads take the place of req.Files.
func (d *Daemon) RunOnce(ctx context.Context, req api.OneShotRequest, uploads []Upload) (api.OneShotResult, error) {
	create := api.CreateRequest{
		Image: req.Image, Network: req.Network, AllowHosts: req.AllowHosts, MemoryMB: req.MemoryMB, CPUs: req.CPUs,
		DiskMB: req.DiskMB, Labels: req.Labels, Profile: req.Profile, Snapshot: req.Snapshot,
		Datasets: req.Datasets, Services: req.Services,
	}
	if create.Snapshot == "" {
		create.Profile = cmp.Or(req.Profile, api.ProfileStrict)
	}
	lifetime := clampSeconds(req.TimeoutSeconds, api.DefaultCallSeconds, d.Settings().MaxExecSeconds) + oneShotMargin
	s, err := d.create(ctx, order{CreateRequest: create, lifetime: lifetime, oneShot: true})
	if err != nil {
		return api.OneShotResult{}, err
	}
	defer s.End(session.Deleted)

	for _, upload := range uploads {
		if err := d.WriteFile(WithUser(ctx, cmp.Or(upload.User, req.User)), s.ID, upload.Path, bytes.NewReader(upload.Content), upload.Mode); err != nil {
			return api.OneShotResult{}, err
		}
	}
	result, err := d.Run(ctx, s.ID, req.RunRequest, nil)
	if err != nil {
		return api.OneShotResult{}, err
	}
	files, err := d.collect(WithUser(ctx, req.User), s.ID, req.Outputs)
	return api.OneShotResult{Result: result, Files: files}, err
}

// collect reads the outputs of a one-shot. Together they may be as large as a
// request; those beyond that come back cut.
func (d *Daemon) collect(ctx context.Context, id string, paths []string) ([]api.File, error) {
	settings := d.Settings()
	room := max(settings.MaxRequestBytes, settings.MaxReadBytes)
	files := []api.File{}
	for _, path := range paths {
		file, err := d.readFile(ctx, id, path, min(room, settings.MaxReadBytes))
		switch api.CodeOf(err) {
		case api.CodePathNotFound, api.CodeIsDirectory, api.CodeNotADirectory, api.CodeNotARegularFile, api.CodeInvalidPath, api.CodePermissionDenied:
			continue // The script's result says why, and must not be lost over this.
		}
		if err != nil {
			return nil, err
		}
		room -= min(room, file.Size, settings.MaxReadBytes)
		files = append(files, file)
	}
	return files, nil
}
