package templates

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/testkit/testcache"
)

// built gives the real template from the cache that all tests share.
func built(t testing.TB) (layout.Cache, *image.Image) {
	t.Helper()
	cache := testcache.Dir(t)
	img, err := Get(t.Context(), cache, Default)
	if err != nil {
		t.Fatalf("%v\n%s", err, problem.From(err).Hint)
	}
	return cache, img
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func TestUnknownTemplate(t *testing.T) {
	_, err := Get(t.Context(), layout.Cache(t.TempDir()), "../bsae")
	if !problem.Is(err, problem.NotFound) || !strings.Contains(problem.From(err).Hint, Default) {
		t.Errorf("got %v", err)
	}
}

func TestCheckNamesTheRemedy(t *testing.T) {
	cache := layout.Cache(t.TempDir())
	expect := func(hint string) {
		t.Helper()
		if built, err := Check(cache); built || err == nil || !strings.Contains(problem.From(err).Hint, hint) {
			t.Errorf("got %v, %v; want a hint with %q", built, err, hint)
		}
	}
	if built, err := Check(cache); built || err != nil {
		t.Fatalf("on a host that can build: %v, %v", built, err)
	}
	t.Setenv("SBX_DEBIAN_MIRROR", "mirror.test/debian")
	expect("https://mirror.example.com/debian")
	t.Setenv("SBX_DEBIAN_MIRROR", "")
	t.Setenv("PATH", t.TempDir())
	if built, err := Check(cache); built || err != nil {
		t.Errorf("on a host that has to use Debian's image: %v, %v", built, err)
	}
	t.Setenv("SBX_DEBIAN_IMAGE", "https://registry.test/debian")
	expect("NAME[:TAG]")
}

func TestBuiltTemplateNeedsNoProgram(t *testing.T) {
	cache, first := built(t)
	t.Setenv("PATH", "")
	if _, again := built(t); again.ID != first.ID {
		t.Errorf("the ID went from %s to %s", first.ID, again.ID)
	}
	if built, err := Check(cache); !built || err != nil {
		t.Errorf("Check gave %v, %v", built, err)
	}
}

func TestArchiveHoldsNothingOfTheHost(t *testing.T) {
	_, img := built(t)
	f, err := os.Open(img.Tar)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	headers := map[string]*tar.Header{}
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			t.Fatal(err)
		}
		name := path.Clean(h.Name)
		headers[name] = h
		text := []byte(h.Linkname)
		if strings.HasPrefix(name, "etc/") || strings.HasPrefix(name, "var/") {
			if text, err = io.ReadAll(io.MultiReader(bytes.NewReader(text), r)); err != nil {
				t.Fatal(err)
			}
		}
		if bytes.Contains(text, []byte("/sbx-build-")) {
			t.Errorf("%s names the directory of the build", name)
		}
	}
	for _, name := range []string{"etc/hostname", "etc/hosts", "etc/machine-id", "etc/resolv.conf"} {
		if h := headers[name]; h == nil || h.Typeflag != tar.TypeReg || h.Size != 0 {
			t.Errorf("%s is not an empty file: %+v", name, h)
		}
	}
	for _, name := range []string{"etc/apt/auth.conf", "etc/apt/apt.conf.d/00host", "etc/dpkg/dpkg.cfg.d/build",
		"usr/sbin/policy-rc.d", "usr/sbin/sshd", "usr/bin/systemctl", "usr/share/man/man1/bash.1.gz"} {
		if headers[name] != nil {
			t.Errorf("%s is in the template", name)
		}
	}
}

// The root disk is mounted as a guest mounts it, but by the host's kernel.
func TestDevCanWorkOnTheRootDisk(t *testing.T) {
	_, img := built(t)
	disk, err := img.RootDisk(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	run(t, "/sbin/e2fsck", "-fn", disk)
	if err := syscall.Access("/dev/loop-control", 2); err != nil || os.Geteuid() != 0 {
		t.Skip("SKIPPED after e2fsck: a loop mount needs root and /dev/loop-control")
	}
	const mount = `mount -t tmpfs scratch "$1"; cd "$1"; mkdir lower upper work root
		mount -o loop,ro "$2" lower
		mount -t overlay root -o lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=on,index=on root
		exec env -i HOME=/home/dev PATH="/own/bin:$3" https_proxy=kept chroot --userspec=dev root bash -lec "$4"`
	const session = `echo "${PATH%%:*}"; id -u; stat -c %U /workspace
		type git curl ssh rsync ps less ip modprobe mount nano service vi tmux jq rg unzip wget patch git-lfs >/dev/null
		test -f /usr/share/bash-completion/bash_completion; grep -qx "set nocompatible" /etc/vim/vimrc.tiny
		sudo -nv; sudo -n printenv https_proxy
		sudo -n apt-get -oDebug::pkgCacheGen=1 --simulate install tree 2>&1 | grep -oE 'srcpkgcache.bin is valid|^Inst tree'`
	cmd := exec.Command("sh", "-ec", mount, "sh", t.TempDir(), disk, strings.TrimPrefix(img.Config.Env[0], "PATH="), session)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if want := "/own/bin\n1000\ndev\nkept\nsrcpkgcache.bin is valid\nInst tree\n"; err != nil || string(out) != want {
		t.Errorf("got %v\n%s%s\nwant\n%s", err, out, &stderr, want)
	}
}

func TestKernel(t *testing.T) {
	_, img := built(t)
	k, err := img.Kernel(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.Open(k.ELF)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	// The PVH entry point is Xen's note of type 18.
	if notes, err := file.Section(".notes").Data(); err != nil || !bytes.Contains(notes, []byte("\x12\x00\x00\x00Xen\x00")) {
		t.Errorf("the kernel has no PVH entry point: %v", err)
	}
	archive, err := os.ReadFile(k.BootModules)
	if err != nil {
		t.Fatal(err)
	}
	ring := bytes.Index(archive, []byte("-virtio_ring.ko\x00"))
	for _, name := range []string{"virtio_mmio", "virtio_blk", "virtio_net", "overlay"} {
		if at := bytes.Index(archive, []byte("-"+name+".ko\x00")); ring < 0 || at < ring {
			t.Errorf("%s is at %d, and virtio_ring at %d", name, at, ring)
		}
	}
	run(t, "/sbin/e2fsck", "-fn", k.ModulesDisk)
	release := regexp.MustCompile(`\S+-cloud-amd64`).FindString(run(t, "/sbin/debugfs", "-R", "ls", k.ModulesDisk))
	if index := run(t, "/sbin/debugfs", "-R", "cat "+release+"/modules.dep.bin", k.ModulesDisk); !strings.Contains(index, "/tun.ko") {
		t.Errorf("the index of %s lacks tun", release)
	}
}

func BenchmarkGetWhenBuilt(b *testing.B) {
	cache, _ := built(b)
	for b.Loop() {
		if _, err := Get(b.Context(), cache, Default); err != nil {
			b.Fatal(err)
		}
	}
}
