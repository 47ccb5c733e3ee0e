package server

import (
	"context"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/daemon"
)

// diskService is what the admin API needs beyond AdminService to show and free the state disk.
type diskService interface {
	DiskUsage(ctx context.Context) (api.DiskUsage, error)
	RemoveImage(ctx context.Context, name string) (api.ImageList, error)
	PruneImages(ctx context.Context) (api.ImageList, error)
}

var _ diskService = (*daemon.Daemon)(nil)

// onDisk answers with a method of diskService. A service that lacks those lacks the route.
func (a admin) onDisk(c *call, answer func(diskService) (any, error)) error {
	if service, ok := a.service.(diskService); ok {
		return c.reply(answer(service))
	}
	return noRoute(c)
}

func (a admin) disk(c *call) error {
	return a.onDisk(c, func(s diskService) (any, error) { return s.DiskUsage(c.ctx()) })
}

func (a admin) pruneImages(c *call) error {
	return a.onDisk(c, func(s diskService) (any, error) { return s.PruneImages(c.ctx()) })
}

func (a admin) removeImage(c *call) action {
	name := c.query().required("name").string()
	return func() error {
		return a.onDisk(c, func(s diskService) (any, error) { return s.RemoveImage(c.ctx(), name) })
	}
}
