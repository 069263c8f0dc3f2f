package workspace

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/meter"
	"sbx/workspace/internal/supervisorapi"
)

const (
	foldEvery = time.Minute
	// foldAt is how many logs must have ended before the book is written again.
	foldAt      = 32
	surveyEvery = 10 * time.Minute
	// maxTouched is for a manager whose meter nobody keeps. A survey finds the rest.
	maxTouched = 10_000
	// syncAfter lets the reports of many short lives reach the disk together.
	syncAfter = time.Second
)

// metering reports what is stored to the meter, after each operation and aside from it.
// A running workspace is left to its supervisor, which needs no daemon for that.
type metering struct {
	*stateDir
	report *meter.Log

	touchedMu sync.Mutex
	touched   map[string]struct{} // the names that operations have been on
	wake      chan struct{}

	mu sync.Mutex
	// known is what has been reported. It is nil until the book has been read.
	known map[string]meter.Holding
}

func newMetering(s *stateDir) *metering {
	return &metering{stateDir: s, report: meter.NewLog(s.home), touched: map[string]struct{}{}, wake: make(chan struct{}, 1)}
}

// touch says that an operation has ended: on the workspace of that name, on the templates for [touchedTemplates], or on something else for "".
func (m *metering) touch(name string) {
	m.touchedMu.Lock()
	if len(m.touched) < maxTouched {
		m.touched[name] = struct{}{}
	}
	m.touchedMu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

const touchedTemplates = "/templates"

// KeepMeter keeps the account of storage, and folds the meter's logs, until ctx ends.
func (m *Manager) KeepMeter(ctx context.Context) { m.meter.keep(ctx) }

// UpdateMeter returns when the account has every operation that has ended.
func (m *Manager) UpdateMeter() error { return m.meter.update(false) }

func (m *metering) keep(ctx context.Context) {
	folds, surveys := time.NewTicker(foldEvery), time.NewTicker(surveyEvery)
	defer folds.Stop()
	defer surveys.Stop()
	err := errors.Join(meter.Fold(m.home, time.Now(), foldAt), m.update(true))
	// unsynced is when the first operation ended whose reports may not be on stable storage.
	var unsynced time.Time
	var syncDue <-chan time.Time
	for failing := false; ; {
		if err != nil && !failing {
			m.log.Error("could not keep the account of usage", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			_ = m.update(false) // or the next daemon's survey has it
			return
		case <-folds.C:
			err = meter.Fold(m.home, time.Now(), foldAt)
		case <-surveys.C:
			err = m.update(true)
		case <-syncDue:
			meter.SyncLogs(m.home, unsynced.Add(-syncAfter))
			syncDue = nil
		case <-m.wake:
			began := time.Now()
			if syncDue == nil {
				unsynced, syncDue = began, time.After(syncAfter)
			}
			err = m.update(false)
			// However many operations there are, this takes a small part of one CPU.
			time.Sleep(min(20*time.Since(began), 100*time.Millisecond))
		}
	}
}

// update reports what operations have changed. A survey looks at everything, for what a crash has left unreported.
func (m *metering) update(survey bool) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.touchedMu.Lock()
	touched := m.touched
	m.touched = map[string]struct{}{}
	m.touchedMu.Unlock()
	if survey = survey || m.known == nil; survey {
		book, unread := meter.Read(m.home, time.Now())
		if m.known, err = map[string]meter.Holding{}, unread; unread == nil {
			m.known = book.Holdings()
		}
	}
	// What is free comes first, so that nobody pays for it in between.
	err = errors.Join(err, m.reportAll(m.home.Bases(), survey, survey, measureBase), m.reportAll(m.home.Snapshots(), survey, survey, measureSnapshot),
		m.reportAll(m.home.Volumes(), true, survey, measureVolume))
	if _, changed := touched[touchedTemplates]; changed || survey {
		err = errors.Join(err, m.reportTemplates())
	}
	if survey {
		err = errors.Join(err, m.reportAll(m.home.Workspaces(), true, true, m.measureAsleep))
	}
	for name := range touched {
		if names.CheckWorkspace(name) != nil {
			continue
		}
		// Its supervisor has reported since the daemon last did, so there is nothing to compare with.
		if h, mine := m.measureAsleep(string(m.home.Workspace(name))); mine {
			err = errors.Join(err, m.hold(h))
		}
	}
	return err
}

func (m *metering) hold(h meter.Holding) error {
	if m.known[h.Holder] = h; len(h.Files) == 0 {
		delete(m.known, h.Holder)
	}
	return m.report.Hold(time.Now(), h)
}

// reportAll reports the holders under parent that have come or gone, and if again is set those that have changed.
// If it is late, it dates each change by the files.
func (m *metering) reportAll(parent string, again, late bool, measure func(dir string) (_ meter.Holding, mine bool)) error {
	entries, err := os.ReadDir(parent)
	if err != nil {
		return err
	}
	present := map[string]bool{}
	for _, e := range entries {
		dir := filepath.Join(parent, e.Name())
		before, known := m.known[meter.HolderOf(dir)]
		if present[meter.HolderOf(dir)] = true; known && !again {
			continue
		}
		if h, mine := measure(dir); mine && !h.Same(before) && (known || len(h.Files) > 0) {
			// What the book has never had may be far older than the account.
			if late && known {
				_, h.Since = meter.Files(dir)
			}
			err = errors.Join(err, m.hold(h))
		}
	}
	for holder := range m.known {
		if filepath.Dir(holder) == filepath.Base(parent) && !present[holder] {
			gone := meter.Holding{Holder: holder}
			if info, err := os.Stat(parent); err == nil && late {
				gone.Since = info.ModTime()
			}
			err = errors.Join(err, m.hold(gone))
		}
	}
	return err
}

func (m *metering) reportTemplates() (err error) {
	present := map[string]bool{}
	for _, t := range m.builtTemplates() {
		h := meter.Holding{Holder: "templates/" + t.Name, Files: map[string]int64{"template " + t.ID: t.SizeBytes}}
		if present[h.Holder] = true; !h.Same(m.known[h.Holder]) {
			err = errors.Join(err, m.hold(h))
		}
	}
	for holder := range m.known {
		if strings.HasPrefix(holder, "templates/") && !present[holder] {
			err = errors.Join(err, m.hold(meter.Holding{Holder: holder}))
		}
	}
	return err
}

func (w *workspace) subject() meter.Subject {
	return meter.Subject{Workspace: w.name, Labels: w.record.Labels}
}

func (m *metering) measureAsleep(dir string) (_ meter.Holding, mine bool) {
	if running, _ := supervisorapi.Running(layout.Workspace(dir)); running {
		return meter.Holding{}, false
	}
	h := meter.MeasureWorkspace(layout.Workspace(dir))
	if contents, _ := machine.Read(layout.Workspace(dir).Machine()); contents.Offloaded != nil {
		maps.Copy(h.Files, contents.Offloaded.Metered)
	}
	return h, true
}

// meteredFiles is what a workspace costs while it is in a store. The files keep their names,
// so those that it shares with a fork are still counted once, wherever each of the two is.
func (s *stateDir) meteredFiles(w *workspace) map[string]int64 {
	if away := w.machine.Offloaded; away != nil {
		return away.Metered
	}
	files, _ := meter.Files(string(w.dir.Machine()))
	free, _ := meter.Files(s.home.Bases())
	maps.DeleteFunc(files, func(name string, _ int64) bool { return free[name] > 0 })
	return files
}

func measureSnapshot(dir string) (meter.Holding, bool) {
	return meter.MeasureSnapshot(layout.Snapshot(dir)), true
}

// measureBase dates a base back, since the supervisor of its first workspace may be the quicker to report its files.
func measureBase(dir string) (meter.Holding, bool) {
	files, _ := meter.Files(dir)
	return meter.Holding{Holder: meter.HolderOf(dir), Files: files, Rank: meter.Free, Since: time.Now().Add(-time.Second)}, true
}

// measureVolume finds nothing while a workspace has the volume, and pays for it.
func measureVolume(dir string) (meter.Holding, bool) {
	files, _ := meter.Files(layout.Volume(dir).Data())
	return meter.Holding{Holder: meter.HolderOf(dir), Files: files, Rank: math.MaxInt64}, true
}
