package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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

// RunOnce runs a script or a command in a fresh sandbox. uploads take the place of req.Files.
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
	defer func() { _ = s.Delete(ctx, session.Deleted) }() // The removal kills it again.

	for _, upload := range uploads {
		if err := d.WriteFile(WithUser(ctx, cmp.Or(upload.User, req.User)), s.ID, upload.Path, bytes.NewReader(upload.Content), upload.Mode); err != nil {
			return api.OneShotResult{}, withoutSession(err)
		}
	}
	var result api.Result
	if req.Command != "" || req.Argv != nil {
		result, err = d.Exec(ctx, s.ID, api.ExecRequest{
			Command: req.Command, Argv: req.Argv, Shell: req.Shell,
			TimeoutSeconds: req.TimeoutSeconds, Workdir: req.Workdir, Context: req.Context, CallOptions: req.CallOptions,
		}, nil)
	} else {
		result, err = d.Run(ctx, s.ID, req.RunRequest, nil)
	}
	if err != nil {
		return api.OneShotResult{}, withoutSession(err)
	}
	files, err := d.collect(WithUser(ctx, req.User), s.ID, req.Outputs)
	if err != nil { // The code has run, and may be the cause. Its result must not be lost, nor the request be sent again.
		result.Stderr += lineAfter(result.Stderr, fmt.Sprintf("llm-sandbox: not all outputs could be read (%s)\n", cmp.Or(api.CodeOf(err), api.CodeBackend)))
	}
	return api.OneShotResult{Result: result, Files: files}, nil
}

// verdictOf gives the status of a one-shot whose code has ended its whole sandbox, or has made that
// stop answering, and any notice that the status does not bring. For other errors it gives none.
func verdictOf(err error) (status api.Status, notice string) {
	if _, silent := errors.AsType[session.SilenceError](err); silent {
		return api.StatusTimedOut, ""
	}
	switch refusal, _ := errors.AsType[*api.Error](err); {
	case refusal == nil:
	case refusal.Reason == api.ReasonOutOfMemory:
		return api.StatusOutOfMemory, ""
	case refusal.Reason == api.ReasonCrashed, refusal.Reason == api.ReasonDiskFull:
		return api.StatusSignaled, fmt.Sprintf("llm-sandbox: killed: the whole sandbox has ended (%s)\n", refusal.Reason)
	}
	return "", ""
}

// withoutSession rewords an error about the session, which the caller of a one-shot never had.
func withoutSession(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Code == api.CodeSessionEnded || refusal.Code == api.CodeSessionNotFound) {
		return api.Errorf(api.CodeBackend, "the sandbox ended before the run did (%s): try again", cmp.Or(refusal.Reason, session.Deleted))
	}
	return err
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
			return files, err
		}
		room -= min(room, file.Size, settings.MaxReadBytes)
		files = append(files, file)
	}
	return files, nil
}
