package envd

import (
	"context"

	"sbx/pkg/api"
)

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

func (r watchRequest) own() api.WatchRequest {
	return api.WatchRequest{Recursive: r.Recursive, Describe: r.IncludeEntry}
}

type watchReply struct {
	Start      *empty  `json:"start,omitempty"`
	Filesystem *change `json:"filesystem,omitempty"`
	Keepalive  *empty  `json:"keepalive,omitempty"`
}

type watcher struct {
	ID string `json:"watcherId"`
}

type changesReply struct {
	Events []*change `json:"events,omitempty"`
}

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type,omitempty"`
	Entry *entry `json:"entry,omitempty"`
}

func changeOf(e api.FileEvent) *change {
	types := map[string]string{
		api.FileCreated: "EVENT_TYPE_CREATE", api.FileWritten: "EVENT_TYPE_WRITE", api.FileRemoved: "EVENT_TYPE_REMOVE",
		api.FileRenamed: "EVENT_TYPE_RENAME", api.FileChanged: "EVENT_TYPE_CHMOD",
	}
	c := &change{Name: e.Name, Type: types[e.Type]}
	if e.Info != nil {
		c.Entry = entryOf(*e.Info)
	}
	return c
}

func (s *Server) watch(ctx context.Context, box Sandbox, req watchRequest, send func(watchReply) error) error {
	for e, err := range s.client.WatchFiles(ctx, box.Workspace, fromHome(req.Path), req.own(), box.files()) {
		if err != nil {
			return err
		}
		reply := watchReply{Start: &empty{}}
		if e.Type != api.FileWatching {
			reply = watchReply{Filesystem: changeOf(e)}
		}
		if err := send(reply); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) startWatch(ctx context.Context, box Sandbox, req watchRequest) (watcher, error) {
	w, err := s.client.StartWatch(ctx, box.Workspace, fromHome(req.Path), req.own(), box.files())
	return watcher(w), err
}

func (s *Server) pollWatch(ctx context.Context, box Sandbox, w watcher) (reply changesReply, _ error) {
	events, err := s.client.PollWatch(ctx, box.Workspace, w.ID)
	for _, e := range events {
		reply.Events = append(reply.Events, changeOf(e))
	}
	return reply, err
}

func (s *Server) stopWatch(ctx context.Context, box Sandbox, w watcher) (empty, error) {
	return empty{}, s.client.StopWatch(ctx, box.Workspace, w.ID)
}
