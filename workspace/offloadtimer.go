package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
)

const (
	// maxOffloading bounds the offloads when many timers run out together.
	maxOffloading = 2
	// partialLife is how long an interrupted fetch can be continued.
	partialLife = 24 * time.Hour
)

// KeepStores offloads the workspaces that have slept long enough and tidies up after transfers, until ctx ends.
func (s *storage) KeepStores(ctx context.Context) {
	var loop sync.WaitGroup
	defer loop.Wait()
	slots := make(chan struct{}, maxOffloading)
	loop.Go(func() {
		s.offloadAlarms.Run(ctx, func(ctx context.Context, name string) error {
			slots <- struct{}{}
			defer func() { <-slots }()
			return s.offloadAlarm(ctx, name)
		})
	})
	hourly := time.NewTicker(time.Hour)
	defer hourly.Stop()
	s.finishOffloads(ctx)
	for ctx.Err() == nil {
		s.deleteUnwanted(ctx)
		select {
		case <-ctx.Done():
		case <-s.unwanted.noted:
		case <-hourly.C:
			_ = s.stores.host.Tidy(func(f fs.FileInfo) bool { return time.Since(f.ModTime()) > partialLife }) // `sbx prune` reports a failure
		}
	}
}

// finishOffloads is the recovery of those that were cut short after their commit. A host that has never offloaded is spared the search.
func (s *storage) finishOffloads(ctx context.Context) {
	if _, err := os.Stat(s.home.Unwanted()); err != nil {
		return
	}
	needed, _ := s.offloadsInUse() // one that cannot be read is listed as broken
	for _, name := range needed {
		_ = s.withLock(ctx, name, func(_ context.Context, w *workspace) error { // at worst the files stay until its recall
			if w.machine.Offloaded == nil {
				return nil
			}
			return s.shed(w, w.hasNamedVolume)
		})
	}
}

// remindOfOffload is for whoever starts or recalls a workspace, or changes its timers. The alarm works out when it is due.
func (s *stateDir) remindOfOffload(name string, settings timers.Settings) {
	if settings.OffloadAfter > 0 {
		s.offloadAlarms.Put(name, time.Now())
	}
}

func (s *stateDir) warnOfNoStore(ctx context.Context, asked api.Timers) {
	if asked.OffloadAfterMS != nil && *asked.OffloadAfterMS > 0 && s.stores.own.Bucket == "" {
		progress.Notice(ctx, "nothing is offloaded until the daemon has a store: set `store` in the config file, and run `sbx daemon stop`")
	}
}

// offloadAlarm sets itself again until the workspace is offloaded, since its supervisor pauses it without telling the daemon.
func (s *storage) offloadAlarm(ctx context.Context, name string) error {
	w, err := s.observe(name)
	if err != nil || ctx.Err() != nil || w.state == api.Broken || w.machine.Offloaded != nil {
		return nil
	}
	settings, _ := timers.Read(w.dir)
	if settings.OffloadAfter == 0 {
		return nil
	}
	due := s.lastUsed(w).Add(settings.OffloadAfter)
	if w.state == api.Running || w.state == api.Creating {
		due = time.Now().Add(settings.OffloadAfter)
	}
	if time.Now().Before(due) {
		s.offloadAlarms.Add(name, due)
		return nil
	}
	// No command's settings count: they may lead to another server, and the next daemon will not have them.
	_, err = s.Offload(ctx, name, api.StoreRequest{})
	if now, gone := s.observe(name); err == nil || gone != nil || errors.Is(err, errInUse) || now.state == api.Running {
		s.offloadFailures.Delete(w.record.ID)
		s.offloadAlarms.Add(name, time.Now().Add(settings.OffloadAfter))
		return nil
	}
	s.log.Error("an offload failed", "name", name, "error", err)
	s.offloadFailures.Store(w.record.ID, err.Error()+"; "+problem.From(err).Hint)
	_ = os.Chtimes(string(w.dir), time.Time{}, time.Now()) // listings go by the directory's time
	return err
}

// lastUsed goes by the audit log, which has each pause and stop, and by the files that a recall or a new timer changes.
func (s *stateDir) lastUsed(w *workspace) (last time.Time) {
	for _, path := range []string{s.home.Audit(w.name).HostEvents(), string(w.dir.Machine()), w.dir.Timers()} {
		if info, err := os.Stat(path); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

// withStore completes a description.
func (s *stateDir) withStore(w *workspace, settings timers.Settings, info api.Workspace) api.Workspace {
	info.OffloadAfterMS = settings.OffloadAfter.Milliseconds()
	if last := readLastBackup(w.dir); last.Address != "" {
		info.Backup = &api.Backup{Address: last.Address, TakenAt: last.TakenAt, Memory: last.Memory}
	}
	if away := w.machine.Offloaded; away != nil {
		info.Offloaded = away.Address
	} else if failure, failed := s.offloadFailures.Load(w.record.ID); failed && settings.OffloadAfter > 0 && w.state != api.Running && info.Problem == "" {
		info.Problem = "its offload failed, and is tried again each minute: " + failure.(string)
	}
	return info
}
