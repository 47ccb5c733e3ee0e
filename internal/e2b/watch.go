package e2b

import (
	"context"
	"strings"

	"github.com/llm-sandbox/llm-sandbox/daemon"
	"github.com/llm-sandbox/llm-sandbox/guest/link"
)

type watchRequest struct {
	pathRequest
	Recursive    bool `json:"recursive"`
	IncludeEntry bool `json:"includeEntry"`
	// AllowNetworkMounts changes nothing, since a sandbox has none.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

func (c *Call) watchFor(req watchRequest) (context.Context, daemon.WatchRequest, error) {
	ctx, path, err := c.locate("path", req.Path)
	return ctx, daemon.WatchRequest{Path: path, Recursive: req.Recursive, Details: req.IncludeEntry}, err
}

func eventOf(change link.Change) object {
	event := object{"name": change.Path, "type": "EVENT_TYPE_" + strings.ToUpper(string(change.Type))}
	if change.Detail != nil {
		event["entry"] = entryOf(*change.Detail)
	}
	return event
}

func watchDir(c *Call, req watchRequest, replies *stream) error {
	ctx, watch, err := c.watchFor(req)
	if err != nil {
		return err
	}
	ctx, cancel := c.withTimeout(ctx)
	defer cancel()
	return c.Core.WatchChanges(ctx, c.Session, watch,
		func() error { return replies.send(object{"start": object{}}) },
		func(change link.Change) error { return replies.send(object{"filesystem": eventOf(change)}) })
}

func createWatcher(c *Call, req watchRequest) (object, error) {
	ctx, watch, err := c.watchFor(req)
	if err != nil {
		return nil, err
	}
	id, err := c.Core.KeepWatch(ctx, c.Session, watch)
	return object{"watcherId": id}, err
}

type watcherRequest struct {
	WatcherID string `json:"watcherId"`
}

// id gives one that is too long as one that no watcher has.
func (r watcherRequest) id() string { return r.WatcherID[:min(len(r.WatcherID), 64)] }

func pollWatcher(c *Call, req watcherRequest) (object, error) {
	changes, err := c.Core.PollWatch(c.ctx(), c.Session, req.id())
	events := make([]object, len(changes))
	for i, change := range changes {
		events[i] = eventOf(change)
	}
	return object{"events": events}, err
}

func removeWatcher(c *Call, req watcherRequest) (object, error) {
	return object{}, c.Core.DropWatch(c.ctx(), c.Session, req.id())
}
