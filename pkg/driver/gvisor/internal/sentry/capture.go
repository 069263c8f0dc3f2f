package sentry

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/state/stateio"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/gvisor/internal/diskfs"
	"sbx/pkg/driver/gvisor/internal/netns"
	"sbx/pkg/driver/internal/store"
)

// badMemory is a failure to load saved memory.
type badMemory struct{ error }

// freeze also holds back frames. The kernel would drop them while it saves,
// and the guest's connections would stall until they were sent again.
func (s *sandbox) freeze() {
	if !s.frozen {
		s.frozen = true
		s.kernel.Pause()
		s.link.mu.Lock()
	}
}

func (s *sandbox) thaw() {
	if s.frozen {
		s.frozen = false
		s.link.mu.Unlock()
		s.kernel.Unpause()
	}
}

// save freezes the guest, writes its memory to the [control.MemoryFiles] and closes them.
func (s *sandbox) save(request control.Request, files []int) error {
	state, index := fd.New(files[0]), fd.New(files[1])
	changes, layer := os.NewFile(uintptr(files[2]), "the index of the changes"), os.NewFile(uintptr(files[3]), "the new layer of the memory")
	defer changes.Close()
	defer layer.Close()
	err := s.kernel.MemoryFile().AwaitLoadAll()
	pages := s.pages.Begin(request.Capture, layer)
	if err == nil && request.Op == control.Snapshot {
		err = s.precopy(pages)
	}
	if err != nil {
		return errors.Join(err, state.Close(), index.Close())
	}
	s.freeze()
	k := s.kernel
	k.ReceiveTaskStates()
	ctx := k.SupervisorContext()
	defer k.BeforeResume(ctx)
	defer s.network.Freeze()()
	err = k.SaveTo(ctx, stateio.NewBufioWriteCloser(state), stateio.NewBufioWriteCloser(index), newPageStream(s.threads(), pages.Add),
		false, true, nil, vfs.PrepareSaveOptions{}, nil)
	if err != nil {
		log.Warningf("save the guest: %.8000v", err)
		return explainSave(err)
	}
	return pages.Finish().Write(changes)
}

// explainSave drops the stack traces and dumps of objects that the kernel puts in its errors.
func explainSave(err error) error {
	cause, _, _ := strings.Cut(err.Error(), "\ngoroutine ")
	cause, _, _ = strings.Cut(cause, "\nfor object ")
	return fmt.Errorf("%s (`sbx logs` has the details, and `sbx stop` keeps the files without saving memory)", strings.TrimSuffix(cause, ":"))
}

func (s *sandbox) suspend(request control.Request, files []int) error {
	err := s.save(request, files)
	if err == nil {
		err = s.eachDisk((*store.Store).Settle)
	}
	if err != nil {
		s.thaw()
	}
	return err
}

// unmapDisks freezes the guest, and leaves its disks as a save would.
func (s *sandbox) unmapDisks() error {
	s.freeze()
	diskfs.Unmap(s.kernel.SupervisorContext(), s.kernel.VFS())
	return nil
}

// sealAfter goes on in the given new layers, once freeze has left the guest frozen with nothing of its disks mapped.
func (s *sandbox) sealAfter(freeze func() error, layers []uint32, files []int) (captures []store.Capture, err error) {
	var tops []store.Layer
	for i, number := range layers {
		tops = append(tops, layerOf(control.Layer{Number: number, File: files[2*i], ReadOnly: files[2*i+1]}))
	}
	err = freeze()
	for i := 0; err == nil && i < len(tops); i++ {
		var capture store.Capture
		if capture, err = s.disks[i].Seal(tops[i]); err == nil {
			captures = append(captures, capture)
		}
	}
	s.thaw()
	for i, top := range tops {
		if i < len(captures) {
			err = errors.Join(err, s.disks[i].sealed(&captures[i], top))
		} else {
			top.Close()
		}
	}
	return captures, err
}

// restore loads the kernel's state. The pages follow while the guest runs.
func (s *sandbox) restore() error {
	files, k := s.config.Memory, s.kernel
	if len(files) != 3 {
		return errors.New("files are missing")
	}
	saved, err := s.savedPages()
	if err != nil {
		return err
	}
	stream := newPageStream(s.threads(), func(page uint64, data []byte) error {
		defer s.pages.Restored(page, data)
		return saved.Read(page, data)
	})
	// Pages that nobody waits for are read on one thread, which leaves the guest a CPU for its first command.
	pages := kernel.NewAsyncMFLoader(stateio.NewBufioReadCloser(fd.New(files[1])), stream, k.MemoryFile(), nil, pgalloc.AsyncPagesFileLoadOpts{Throttled: true})
	pages.KickoffPrivate(k.SupervisorContext(), nil)
	ctx := diskfs.WithStores(k.SupervisorContext(), s.stores())
	ctx = context.WithValue(ctx, vfs.CtxRestoreFilesystemFDMap, map[checkpoint.ResourceID]int{consoleID(): unix.Stdout})
	state := stateio.NewBufioReadCloser(fd.New(files[0]))
	defer state.Close()
	network := &netns.Restoration{Uplink: s.link}
	err = k.LoadFrom(ctx, state, pages, nil, network, s.clocks, &vfs.CompleteRestoreOptions{}, nil)
	if err == nil {
		s.network, err = network.Finish()
	}
	if err != nil {
		return err
	}
	go func() {
		if err := pages.Wait(); err != nil {
			log.Warningf("read the saved memory: %v", err)
			os.Exit(1)
		}
		saved.Close()
	}()
	return pages.WaitMetadata()
}
