package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// damage spoils one file of a paused workspace of the worker's. Then the workspace must serve its writes
// or nothing, doctor must have named whatever stops it, and the other models show that nothing else is lost.
func (w *worker) damage(name, mark string) {
	l := w.workspaces[name]
	l.may[mark] = true
	// The shell never has the text that is in memory.
	if _, acknowledged := w.operate(name, "exec", name, "--", "sh", "-c", "echo "+mark+" >>log && sync log . && printf 'held-%s' "+mark+" >/dev/shm/held"); !acknowledged {
		return
	}
	l.must[mark] = true
	if r, acknowledged := w.operate(name, "pause", name, "--json"); !acknowledged || !strings.Contains(r.Stdout, string(api.Paused)) {
		return
	}
	file, how := w.spoilOne(filepath.Join(w.h.Home, "workspaces", name), mark)
	check := diagnose(w.h)["workspace "+name]
	fail := func(problem string) {
		w.h.T.Errorf("with %s of %s %s: %s; doctor said %+v", file, name, how, problem, check)
	}
	outcome := "served"
	r, served := w.persist("exec", name, "--", "sh", "-c", "cat log && echo : && { cat /dev/shm/held || true; }")
	log, held, _ := strings.Cut(r.Stdout, ":\n")
	switch fault := l.fault(logMarks(log)); {
	case served && fault != "":
		fail(fault)
	case held != "" && held != "held-"+mark:
		fail("its memory has " + held)
	case check.Status == "ok" && (!served || strings.Contains(r.Stderr, "is damaged")):
		fail(r.String())
	case strings.Contains(r.Stderr, "goroutine "):
		fail("a stack trace: " + r.Stderr)
	case !served:
		outcome = w.rescue(check, l, filepath.Ext(file) == ".layer", fail)
	case check.Status != "ok":
		outcome = "named and served"
	}
	w.mu.Lock()
	w.damaged[outcome]++
	w.mu.Unlock()
	w.insist("rm", "--force", "--ignore-missing", name)
	delete(w.workspaces, name)
}

// persist repeats what may fail for good, or only because of a kill.
func (w *worker) persist(args ...string) (r rig.Result, ok bool) {
	for range 12 {
		before := w.killCount()
		if r = w.h.Try(args...); r.Code == 0 || w.killCount() == before && !regexp.MustCompile("went away|crashed").MatchString(r.Stderr) {
			break
		}
	}
	return r, r.Code == 0
}

func (c *chaos) killCount() (total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.kills {
		total += n
	}
	return total
}

// rescue follows doctor's advice. Writes may be lost only with the layer that held them.
func (w *worker) rescue(check api.Check, l ledger, layerIsDamaged bool, fail func(string)) (outcome string) {
	command := regexp.MustCompile("`sbx (create (\\S+) [^`]*)`").FindStringSubmatch(check.Remedy)
	if command == nil {
		fail("there is no remedy")
		return ""
	}
	rescued := command[2]
	defer w.insist("rm", "--force", "--ignore-missing", rescued)
	r, ok := w.persist(strings.Fields(command[1])...)
	if ok || w.exists(rescued) {
		r, ok = w.persist("exec", rescued, "--", "sh", "-c", "cat /rescue$PWD/log")
	}
	if !ok {
		// A damaged block may begin in the middle of a line.
		r.Stdout = r.Stdout[:strings.LastIndex(r.Stdout, "\n")+1]
	}
	marks := logMarks(r.Stdout)
	switch {
	case ok && l.fault(marks) == "":
		return "rescued"
	case !layerIsDamaged || slices.ContainsFunc(marks, func(mark string) bool { return !l.may[mark] }):
		fail("the rescue: " + l.fault(marks) + " " + r.String())
	}
	return "lost with its layer"
}

// spoilOne leaves out the files that are too large to copy: it must not harm those that share them.
func (w *worker) spoilOne(dir, mark string) (file, how string) {
	var files, marked []string
	rig.Must(w.h.T, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() || strings.HasSuffix(path, ".log") {
			return nil // The last supervisor may still be tidying up.
		}
		if info, err := e.Info(); err == nil && info.Size() > 0 && info.Size() < 256<<20 && info.Sys().(*syscall.Stat_t).Blocks*512 < 32<<20 && !strings.Contains(path, "/run/") {
			files = append(files, path)
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(mark)) {
				marked = append(marked, path)
			}
		}
		return nil
	}))
	how = []string{"emptied", "removed", "garbled", "cut short", "changed in a bit", "changed in a bit", "changed in its last write", "changed in its last write"}[w.random.IntN(8)]
	if how == "changed in its last write" && len(marked) > 0 {
		files = marked
	}
	path := files[w.random.IntN(len(files))]
	spoil(w.h.T, path, how)
	if strings.HasPrefix(how, "c") {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		rig.Must(w.h.T, err)
		defer f.Close()
		data, err := os.ReadFile(path)
		rig.Must(w.h.T, err)
		var places []int64
		for _, at := range regexp.MustCompile(mark).FindAllIndex(data, -1) {
			places = append(places, int64(at[0]))
		}
		if how != "changed in its last write" || len(places) == 0 {
			places = []int64{0}
			rig.Must(w.h.T, durable.EachExtent(f, func(offset, length int64) error {
				places = append(places, offset+w.random.Int64N(length))
				return nil
			}))
			places = places[max(w.random.IntN(len(places)), min(1, len(places)-1)):][:1]
		}
		for _, at := range places {
			if how == "cut short" {
				err = f.Truncate(at)
			} else {
				_, err = f.WriteAt([]byte{data[at] ^ 1}, at)
			}
			rig.Must(w.h.T, err)
		}
	}
	return strings.TrimPrefix(path, dir+"/"), how
}
