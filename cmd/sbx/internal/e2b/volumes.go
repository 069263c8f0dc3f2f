package e2b

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// A volume of this API is one of sbx's whose name has the prefix. That whole name is its ID.

const (
	// keeperLinger saves a boot for each of a run of calls.
	keeperLinger = 15 * time.Second
	keeperPath   = "/volume"
)

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// A volume is the record of one that was made through this API. Its time tells it from another of the same name.
type volume struct {
	CreatedAt time.Time `json:"created_at"`
}

func (s *Server) owns(v api.Volume) bool {
	made, known := s.volumes.get(v.Name)
	return known && made.CreatedAt.Unix() == v.CreatedAt.Unix()
}

func volumeName(id string) string { return strings.TrimPrefix(id, namePrefix) }

func (s *Server) findVolume(ctx context.Context, id string) (api.Volume, error) {
	all, err := s.Client.Volumes(ctx)
	if err != nil {
		return api.Volume{}, err
	}
	if at := slices.IndexFunc(all, func(v api.Volume) bool { return v.Name == id && s.owns(v) }); at >= 0 {
		return all[at], nil
	}
	return api.Volume{}, noVolume(id)
}

func noVolume(id string) error {
	return problem.New(problem.NotFound, "the volume %.140q was not found", volumeName(id))
}

func noVolumeToken() error {
	return problem.New(problem.Unauthorized, "the request lacks the token of a volume that exists").Next("connect to the volume with an API key, which gives it")
}

// volumeToken does not open a later volume of the same name.
func (s *Server) volumeToken(v api.Volume) string {
	return s.site.mark() + s.Keys.derive("volume", v.Name, v.CreatedAt.UTC().Format(time.RFC3339))
}

func (s *Server) replyVolume(c *call, status int, v api.Volume) error {
	return c.reply(status, object{"volumeID": v.Name, "name": volumeName(v.Name), "token": s.volumeToken(v)})
}

func (s *Server) createVolume(c *call) error {
	var asked struct{ Name string }
	if err := c.decode(&asked); err != nil {
		return err
	}
	if err := names.CheckVolume(asked.Name); err != nil {
		return err
	}
	v, err := s.Client.CreateVolume(c.ctx, api.VolumeRequest{Name: namePrefix + asked.Name})
	if err != nil {
		return err
	}
	if err := s.volumes.put(v.Name, volume{v.CreatedAt}); err != nil {
		return errors.Join(err, s.Client.RemoveVolume(s.ctx, v.Name))
	}
	return s.replyVolume(c, http.StatusCreated, v)
}

func (s *Server) getVolume(c *call) error {
	v, err := s.findVolume(c.ctx, c.PathValue("id"))
	if err != nil {
		return err
	}
	return s.replyVolume(c, http.StatusOK, v)
}

func (s *Server) listVolumes(c *call) error {
	all, err := s.Client.Volumes(c.ctx)
	if err != nil {
		return err
	}
	list := []object{}
	for _, v := range all {
		if s.owns(v) {
			list = append(list, object{"volumeID": v.Name, "name": volumeName(v.Name)})
		}
	}
	return c.reply(http.StatusOK, list)
}

func (s *Server) deleteVolume(c *call) error {
	release, err := s.claimVolume(c.ctx, c.PathValue("id"))
	if err != nil {
		return err
	}
	defer release()
	if err := s.Client.RemoveVolume(c.ctx, c.PathValue("id")); err != nil {
		return err
	}
	if err := s.volumes.remove(c.PathValue("id")); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

// claimVolumes keeps the volumes of a new sandbox free until release.
func (s *Server) claimVolumes(ctx context.Context, asked []volumeMount) (mounts []api.Mount, release func(), _ error) {
	var releases []func()
	release = func() {
		for _, one := range releases {
			one()
		}
	}
	// In one order, so that two creates do not wait for each other.
	slices.SortFunc(asked, func(a, b volumeMount) int { return strings.Compare(a.Name, b.Name) })
	for i, m := range asked {
		mounts = append(mounts, api.Mount{Volume: namePrefix + m.Name, Path: m.Path})
		if i > 0 && asked[i-1].Name == m.Name {
			continue // the create refuses it
		}
		one, err := s.claimVolume(ctx, namePrefix+m.Name)
		if err != nil {
			release()
			return nil, nil, err
		}
		releases = append(releases, one)
	}
	return mounts, release, nil
}

// claimVolume sends the volume's keeper away, and lets none come until release.
func (s *Server) claimVolume(ctx context.Context, id string) (release func(), err error) {
	if release, err = s.turns.take(ctx, "volume/"+id); err != nil {
		return nil, err
	}
	if _, err = s.findVolume(ctx, id); err == nil {
		err = s.dismissKeeper(id)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// A keeper is a workspace that mounts a volume which no sandbox has, since only a guest can read one. The volume's turn guards it.
type keeper struct {
	workspace string
	end       func() error
	users     int
	idle      *time.Timer
}

func (s *Server) dismissKeeper(id string) error {
	found, kept := s.keepers.Load(id)
	if !kept {
		return nil
	}
	k := found.(*keeper)
	if k.users > 0 {
		return problem.New(problem.Conflict, "the content of the volume %s is being read or written", id).Next("try again when that is over")
	}
	k.idle.Stop()
	s.keepers.Delete(id)
	return k.end()
}

// A place is where a volume is mounted, until leave is called.
type place struct {
	workspace, path string
	leave           func()
}

func (s *Server) reachVolume(ctx context.Context, id string) (place, error) {
	inTurn := func(work func()) {
		release, _ := s.turns.take(context.Background(), "volume/"+id)
		defer release()
		work()
	}
	release, err := s.turns.take(ctx, "volume/"+id)
	if err != nil {
		return place{}, err
	}
	defer release()
	v, err := s.findVolume(ctx, id)
	if err != nil {
		return place{}, err
	}
	found, _ := s.keepers.Load(id)
	k, _ := found.(*keeper)
	if k == nil || k.workspace != v.Workspace {
		if v.Workspace != "" {
			return s.placeInSandbox(ctx, v)
		}
		if k != nil {
			k.idle.Stop()
			_ = k.end() // its workspace has been removed, and only the lease is left
		}
		req := s.requestFor(build{Template: baseTemplate}, size{})
		req.Egress, req.Volumes = api.Egress{Mode: api.EgressNone}, []api.Mount{{Volume: id, Path: keeperPath}}
		w, end, err := s.throwaway(s.ctx, s.Client, req, "volume")
		if err != nil {
			return place{}, err
		}
		k = &keeper{workspace: w.Name, end: end}
		k.idle = time.AfterFunc(keeperLinger, func() { inTurn(func() { _ = s.dismissKeeper(id) }) }) // its last user sets the timer again
		s.keepers.Store(id, k)
	}
	k.users++
	return place{k.workspace, keeperPath, func() {
		inTurn(func() {
			k.users--
			k.idle.Reset(keeperLinger)
		})
	}}, nil
}

func (s *Server) placeInSandbox(ctx context.Context, v api.Volume) (place, error) {
	w, err := s.Client.Get(ctx, v.Workspace)
	if err != nil {
		return place{}, err
	}
	at := slices.IndexFunc(w.Volumes, func(m api.Mount) bool { return m.Volume == v.Name })
	r, isSandbox := s.sandboxes.get(s.idOf(w))
	switch {
	case !isSandbox || at < 0:
		return place{}, problem.New(problem.Conflict, "a workspace that is not a sandbox has the volume %s", v.Name).Next("try again when that has been removed")
	case !(sandbox{r, w}).running():
		return place{}, problem.New(problem.Conflict, "the paused sandbox %s has the volume %s", r.ID, v.Name).Next("connect to it, or kill it")
	}
	return place{w.Name, w.Volumes[at].Path, func() {}}, nil
}
