package workspace

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"sbx/internal/base/image"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
)

// A fakeDriver makes directories with one file, which stands for all of a guest's files.
type fakeDriver struct{ driver.Driver }

func filesIn(disk string) string       { return filepath.Join(disk, "files") }
func processesIn(memory string) string { return filepath.Join(memory, "processes") }

func makeDir(path, text string) error {
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(path, []byte(text), 0o600)
}

func (fakeDriver) Probe(context.Context) (driver.Runtime, error) {
	return driver.Runtime{Isolation: "microvm", Version: "fake", Fingerprint: "fake"}, nil
}

func (fakeDriver) NewDisk(_ context.Context, dir string, _ *image.Image, _ driver.Shape) error {
	return makeDir(filesIn(dir), "")
}

func (fakeDriver) CloneDisk(_ context.Context, src, dst string) error {
	files, err := os.ReadFile(filesIn(src))
	if err != nil {
		return err
	}
	return makeDir(filesIn(dst), string(files))
}

func (fakeDriver) CheckDisk(_ context.Context, dir string) error {
	_, err := os.Stat(filesIn(dir))
	return err
}

// A fakeGuest holds its workspace's lock, as a supervisor does.
type fakeGuest struct {
	lock *os.File
	// processes are the marks that were written since the boot.
	processes string
	// settings are nil until they have been changed.
	settings *supervisorapi.Settings
}

// savedMemory also says which files it belongs with.
type savedMemory struct{ Processes, Files string }

func readMemory(dir layout.Machine) (m savedMemory, err error) {
	err = durable.ReadRecord(processesIn(dir.Memory()), 1, &m)
	return m, err
}

func (g *fakeGuest) save(disk, memory string) error {
	files, err := os.ReadFile(filesIn(disk))
	if err != nil {
		return err
	}
	if err := os.Mkdir(memory, 0o700); err != nil {
		return err
	}
	if err := durable.WriteRecord(processesIn(memory), 1, savedMemory{g.processes, string(files)}); err != nil {
		return err
	}
	return machine.Memory{Runtime: driver.Runtime{Fingerprint: "fake"}}.Write(memory)
}

// guestIn goes by the lock's file, which moves with a directory.
func (h *fakeHost) guestIn(dir layout.Workspace) *fakeGuest {
	file, err := os.Stat(dir.Lock())
	h.mu.Lock()
	defer h.mu.Unlock()
	for g := range h.guests {
		if held, heldErr := g.lock.Stat(); err == nil && heldErr == nil && os.SameFile(file, held) {
			return g
		}
	}
	return nil
}

func (h *fakeHost) end(g *fakeGuest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guests[g] {
		g.lock.Close()
		delete(h.guests, g)
	}
}

func (h *fakeHost) Launch(_ context.Context, cfg supervisorapi.Config) error {
	return h.inSupervisor(cfg.Dir, func() error {
		held, err := lock.Try(cfg.Dir.Lock())
		if err != nil {
			h.t.Errorf("a second supervisor for %s: %v", cfg.Name, err)
			return err
		}
		g := &fakeGuest{lock: held}
		h.mu.Lock()
		h.guests[g] = true
		h.mu.Unlock()
		if err = h.start(g, cfg.Dir); err != nil {
			h.end(g)
		}
		return err
	})
}

func (h *fakeHost) start(g *fakeGuest, dir layout.Workspace) error {
	files, err := os.ReadFile(filesIn(dir.Machine().Disk()))
	if err != nil {
		return err
	}
	if memory, err := readMemory(dir.Machine()); machine.HasMemory(dir.Machine()) {
		if g.processes = memory.Processes; err != nil || memory.Files != string(files) {
			h.t.Errorf("%s is restored from the memory of %q, and has %q: %v", dir, memory.Files, files, err)
		}
	}
	if err := errors.Join(machine.Tidy(dir), os.WriteFile(dir.Unclean(), nil, 0o600)); err != nil {
		return err
	}
	return machine.ConsumeMemory(dir.Machine())
}

func (h *fakeHost) Do(_ context.Context, dir layout.Workspace, req supervisorapi.Request) error {
	return h.inSupervisor(dir, func() error {
		switch g := h.guestIn(dir); {
		case g == nil:
			return supervisorapi.ErrGone
		case req.Op == supervisorapi.OpSnapshot:
			return g.snapshot(dir.Machine(), layout.Machine(req.Dir))
		case req.Op == supervisorapi.OpDiskVersion:
			files, err := os.ReadFile(filesIn(dir.Machine().Disk()))
			*req.DiskVersion = "files " + string(files)
			return err
		case req.Op == supervisorapi.OpSet:
			if err := os.Rename(dir.NextRecord(), dir.Record()); err != nil {
				return err
			}
			g.settings = req.Set
			return durable.Sync(string(dir))
		case req.Op == supervisorapi.OpPause:
			return h.pause(g, dir)
		case req.Op == supervisorapi.OpStop:
			h.end(g)
			return errors.Join(os.Remove(dir.Unclean()), machine.Tidy(dir))
		}
		return nil
	})
}

func (g *fakeGuest) snapshot(src, dst layout.Machine) error {
	record, err := machine.Read(src)
	if g.settings != nil {
		record.OnStart = g.settings.OnStart
	}
	if err == nil {
		err = os.Mkdir(string(dst), 0o700)
	}
	if err == nil {
		err = fakeDriver{}.CloneDisk(context.Background(), src.Disk(), dst.Disk())
	}
	if err == nil {
		err = g.save(dst.Disk(), dst.Memory())
	}
	if err != nil {
		return err
	}
	return record.Write(dst)
}

func (h *fakeHost) pause(g *fakeGuest, dir layout.Workspace) error {
	m := dir.Machine()
	err := g.save(m.Disk(), m.NextMemory())
	if err == nil {
		err = durable.Rename(m.NextMemory(), m.Memory())
	}
	if machine.HasMemory(m) {
		h.end(g)
		return errors.Join(err, os.Remove(dir.Unclean()), machine.Tidy(dir))
	}
	return errors.Join(err, os.RemoveAll(m.NextMemory()))
}

func (h *fakeHost) Kill(_ context.Context, dir layout.Workspace) error {
	return h.inSupervisor(dir, func() error {
		h.end(h.guestIn(dir))
		return nil
	})
}
