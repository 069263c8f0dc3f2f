package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"strconv"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/internal/base/progress"
	"sbx/internal/proto/buildproto"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// A mount is a file or a directory that is there for one RUN, and in no layer.
type mount struct {
	target, key string
	readOnly    bool
	// fill puts its contents at a path.
	fill func(p *placer, at string) error
}

// argument is how the helper is told of the mount.
func (m mount) argument() string {
	if m.readOnly {
		return buildproto.ReadOnly + m.target
	}
	return m.target
}

// programMount holds a here-document that has to be run as a file.
func programMount(script string) mount {
	return mount{target: "/dev/.sbx-script", key: store.Digest(script), fill: func(p *placer, at string) error {
		return p.put(context.Background(), pick{"/script", rootfs.NewText(0o755, []byte(script))}, at)
	}}
}

func (s *stage) mounts(ctx context.Context, in dockerfile.Instruction, wanted []*instructions.Mount) (mounts []mount, err error) {
	for _, want := range wanted {
		var m mount
		target := path.Clean(s.absolute(want.Target))
		switch kind := want.Type; {
		case want.Required:
			err = in.Fault("a build has no secrets and no ssh agent").Next("do that step in the workspace instead")
		case kind == instructions.MountTypeSecret || kind == instructions.MountTypeSSH:
			// Docker too runs the step without one that it was not given.
			progress.Notice(ctx, "%s: the step runs without its %s mount, since a build has none", in.Where, kind)
			continue
		case want.Target == "" || target == "/":
			err = in.Fault("--mount needs a target other than /")
		case kind == instructions.MountTypeTmpfs:
			if m = emptyMount(0o1777, 0, 0); want.SizeLimit > 0 {
				progress.Notice(ctx, "%s: the size of a tmpfs mount is not honoured; it has the room of the disk", in.Where)
			}
		case kind == instructions.MountTypeCache && want.From == "":
			// It starts empty each time: what one build left in it would reach the next.
			m = emptyMount(*cmp.Or(want.Mode, new(uint64(0o755))), *cmp.Or(want.UID, new(uint64)), *cmp.Or(want.GID, new(uint64)))
		default:
			m, err = s.bindMount(ctx, in, want.From, cmp.Or(want.Source, "."))
		}
		if err != nil {
			return nil, err
		}
		m.target, m.readOnly = target, want.ReadOnly
		mounts = append(mounts, m)
	}
	return mounts, nil
}

func emptyMount(mode, uid, gid uint64) mount {
	h := rootfs.DirHeader()
	h.Mode, h.Uid, h.Gid = int64(mode&0o7777), int(uid), int(gid)
	return mount{key: fmt.Sprint("empty ", mode, uid, gid), fill: func(p *placer, at string) error { return p.write(at, h) }}
}

func (s *stage) bindMount(ctx context.Context, in dockerfile.Instruction, from, source string) (mount, error) {
	o, err := s.origin(ctx, in, from)
	if err != nil {
		return mount{}, err
	}
	key, err := o.key(ctx, source, nil)
	return mount{key: key, fill: func(p *placer, at string) error {
		picks, err := o.pick(ctx, source)
		if err != nil {
			return err
		}
		if len(picks) != 1 {
			return in.Fault("the source of a mount is one file or directory")
		}
		return p.put(ctx, picks[0], at)
	}}, err
}

// writeMounts writes the layer that holds the contents of the mounts.
func writeMounts(w io.Writer, mounts []mount) error {
	p := newPlacer(w, rootfs.New())
	for i, m := range mounts {
		if err := m.fill(p, path.Join(buildproto.MountsDir, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return p.out.Close()
}
