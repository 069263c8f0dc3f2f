package build

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"sbx/internal/proto/buildproto"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
)

// A mount is a file or a directory that is there for one RUN, and in no layer.
type mount struct {
	target, key string
	// fill puts its contents at a path.
	fill func(p *placer, at string) error
}

// programMount holds a here-document that has to be run as a file.
func programMount(script string) mount {
	return mount{"/run/.sbx-script", digest(script), func(p *placer, at string) error {
		return p.put(context.Background(), pick{"/script", rootfs.NewText(0o755, []byte(script))}, at)
	}}
}

func (s *stage) mounts(ctx context.Context, in dockerfile.Instruction) (mounts []mount, err error) {
	for _, text := range in.Flags["mount"] {
		options, err := mountOptions(in, text, s.vars())
		if err != nil {
			return nil, err
		}
		kind, target := cmp.Or(options["type"], "bind"), cmp.Or(options["target"], options["dst"], options["destination"])
		if kind == "secret" || kind == "ssh" {
			// Docker too runs the step without one that it was not given.
			if options["required"] == "true" {
				return nil, in.Fault("a build has no secrets and no ssh agent").Next("do that step in the workspace instead")
			}
			continue
		}
		var m mount
		switch {
		case target == "" || path.Clean(s.absolute(target)) == "/":
			err = in.Fault("--mount needs a target other than /")
		case kind == "tmpfs":
			m, err = emptyMount(in, map[string]string{"mode": "1777"})
		case kind == "cache" && options["from"] == "":
			// It starts empty each time: what one build left in it would reach the next.
			m, err = emptyMount(in, options)
		case kind == "bind" || kind == "cache":
			m, err = s.bindMount(ctx, in, options["from"], cmp.Or(options["source"], options["src"], "."))
		default:
			err = in.Fault("there is no mount of the type %q", kind)
		}
		if err != nil {
			return nil, err
		}
		m.target = path.Clean(s.absolute(target))
		mounts = append(mounts, m)
	}
	return mounts, nil
}

func mountOptions(in dockerfile.Instruction, text string, vars map[string]string) (map[string]string, error) {
	fields, err := csv.NewReader(strings.NewReader(text)).Read()
	if err != nil {
		return nil, in.Fault("--mount=%s is not a list of KEY=VALUE", text)
	}
	options := map[string]string{}
	for _, field := range fields {
		key, value, ok := strings.Cut(field, "=")
		if !ok {
			value = "true"
		}
		if options[strings.ToLower(key)], err = in.Expand(value, vars); err != nil {
			return nil, err
		}
	}
	return options, nil
}

func emptyMount(in dockerfile.Instruction, options map[string]string) (mount, error) {
	mode, modeErr := strconv.ParseUint(cmp.Or(options["mode"], "755"), 8, 12)
	uid, uidErr := strconv.ParseUint(cmp.Or(options["uid"], "0"), 10, 31)
	gid, gidErr := strconv.ParseUint(cmp.Or(options["gid"], "0"), 10, 31)
	if cmp.Or(modeErr, uidErr, gidErr) != nil {
		return mount{}, in.Fault("the mode, uid and gid of a mount are numbers")
	}
	h := rootfs.DirHeader()
	h.Mode, h.Uid, h.Gid = int64(mode), int(uid), int(gid)
	return mount{key: fmt.Sprint("empty ", mode, uid, gid), fill: func(p *placer, at string) error { return p.write(at, h) }}, nil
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
