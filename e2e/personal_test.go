package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testforge"
	ti "sbx/internal/testkit/testimage"
	"sbx/pkg/api"
)

func setPersonal(h *rig.Host, settings string) {
	h.WriteFiles(h.Dir, map[string]string{"user/.config/sbx/config.toml": "[personal]\n" + settings})
}

func TestPersonalSettings(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.WriteFiles(filepath.Join(h.Dir, "user"), map[string]string{"dot files/.bashrc": "# mine\n", "dot files/.config/tool/rc": "one\n", "dot files/README": ""})
	setPersonal(h, `dotfiles = "~/dot files"
		shell = "dash"
		timezone = "Asia/Tokyo"
		on-start = ["echo started >>~/starts", "false"]
		env = { EDITOR = "vi", PAGER = "mine" }`)
	repo := h.Repo("app", map[string]string{devcontainerFile: `{"containerEnv": {"EDITOR": "theirs", "TZ": "UTC", "KEPT": "yes"},
		"postCreateCommand": "mkdir ~/.config && echo project >~/.config/theirs && od -N8 /dev/urandom >/tmp/set-up"}`})
	expectTold(h, told(h, "create", "a", "--repo", repo, "--env", "PAGER=flag"), `your on-start "false" failed`, true)
	h.Expect("a", "echo $EDITOR $PAGER $KEPT $SHELL; date +%Z; sudo env -i date +%Z", "vi flag yes /usr/bin/dash\nJST\nJST")
	h.Expect("a", "cd; cat .bashrc .config/tool/rc .config/theirs starts; test -s .bashrc.before-dotfiles -a ! -e README", "# mine\none\nproject\nstarted")
	h.Sbx("stop", "a")
	h.Expect("a", "cat ~/starts", "started\nstarted")

	t.Log("a change to the dotfiles does not cost the project's set-up")
	h.WriteFiles(filepath.Join(h.Dir, "user"), map[string]string{"dot files/.config/tool/rc": "two\n"})
	h.Sbx("create", "b", "--repo", repo, "--env", "PAGER=flag")
	h.Expect("b", "cat /tmp/set-up", h.Sh("a", "cat /tmp/set-up"))
	h.Expect("b", "cat ~/.config/tool/rc ~/starts", "two\nstarted")

	const traces = `echo ${EDITOR:-none} $SHELL $(date +%Z) $(ls ~)`
	const without, with = "none /bin/bash UTC", "vi /usr/bin/dash JST dotfiles starts"
	h.Sbx("create", "bare", "--no-personal")
	h.Expect("bare", traces, without)
	drive(h).create(api.CreateRequest{Name: "another"})
	h.Expect("another", traces, without)
	rig.Equal(t, "a run", h.Sbx("run", "--", "sh", "-c", traces), without)
	rig.Equal(t, "a run that asks", h.Sbx("run", "--personal", "--", "sh", "-c", traces), with)
	rig.Equal(t, "an agent", agentsOutput(h, traces), without)
	rig.Equal(t, "an agent that is given them", agentsOutput(h, traces, "--personal"), with)

	setPersonal(h, `packages = ["htop; reboot"]`)
	h.Refused(2, "not the name of a package", "create")
}

func TestDotfilesFromARepository(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	source := h.Repo("source", map[string]string{
		"script/bootstrap": "#!/bin/sh\necho $(id -un) $PWD $(git log --format=%s) >~/installed\n", "setup.sh": "exit 1", ".inputrc": "",
	})
	h.Git(h.Dir, "clone", "-q", "--bare", source, "forge/dotfiles.git")
	public := testforge.Serve(t, testforge.Backend(t, filepath.Join(h.Dir, "forge"))) + "/private/dotfiles.git"
	with := func(password string) string {
		return fmt.Sprintf("dotfiles = %q", strings.Replace(public, "://", "://me:"+password+"@", 1))
	}
	setPersonal(h, with(testforge.Token))
	h.Sbx("create", "a")
	h.Expect("a", "cd; cat installed; test ! -e .inputrc; git -C dotfiles remote get-url origin; ! grep -r "+testforge.Token+" .", "dev /home/dev/dotfiles First\n"+public)

	setPersonal(h, with("s3cr3t-old"))
	said := told(h, "create", "b")
	expectTold(h, said, "your dotfiles are left out", true)
	expectTold(h, said, "s3cr3t", false)
}

func TestPersonalSettingsThatAnImageCannotTakeAreOnlyNotes(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=")
	ref := ti.NewRegistry(t).Push(t, "small:1", ti.New(t, v1.Config{User: "app"}, busyboxLayer(h)))
	forgetLater(h, ref)
	h.WriteFiles(h.Dir, map[string]string{"user/dotfiles/install": "#!/bin/sh\necho no luck; exit 3\n"})
	setPersonal(h, "dotfiles = '~/dotfiles'\npackages = ['htop']\ntools = ['uv']\nshell = 'zsh'\ntimezone = 'Asia/Tokyo'")
	said := told(h, "create", "a", "--image", ref)
	for _, note := range []string{"your packages are left out", "none of apt-get", "uv is left out", "no zsh", "no time zone", "your dotfiles failed with exit code 3"} {
		expectTold(h, said, note, true)
	}
	h.Expect("a", "id -un; echo $SHELL", "app\n/bin/sh")

	setPersonal(h, "tools = ['auto']")
	expectTold(h, told(h, "create", "b", "--image", ref, "--repo", h.Repo("app", map[string]string{".nvmrc": "22"})), "node@22 is left out", true)
}

func TestPersonalPackagesAndTools(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	setPersonal(h, "packages = ['tree']\ntools = ['uv', 'node@20']\nshell = 'zsh'")
	repo := h.Repo("app", map[string]string{".nvmrc": "22", devcontainerFile: `{"postCreateCommand": "tree --version && od -N8 /dev/urandom >/tmp/set-up"}`})
	h.Sbx("create", "a", "--repo", repo, "--tool", "auto")
	h.Expect("a", `id -un; "$SHELL" -lc 'echo $ZSH_NAME; uv --version | cut -c 1-2; node --version | cut -c 1-3'`, "dev\nzsh\nuv\nv22")
	h.Sbx("create", "b", "--repo", repo, "--tool", "auto")
	h.Expect("b", "cat /tmp/set-up ~/.zshrc", h.Sh("a", "cat /tmp/set-up"))
}

func TestTheGitIdentityHoldsInTheWholeGuest(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.WriteFiles(h.Dir, map[string]string{"user/.gitconfig": "[user]\nname = \"Zoë \\\"Z\\\" O'Neil $(id)\"\nemail = zoe@example.com\n"})
	const commit = `cd "$(mktemp -d)" && git init -q && git commit -q --allow-empty -m x && git log --format='%an <%ae>'`
	const want = `Zoë "Z" O'Neil $(id) <zoe@example.com>`
	h.Sbx("create", "plain")
	h.Sbx("create", "app", "--repo", h.Repo("app", map[string]string{devcontainerFile: fmt.Sprintf(`{"postCreateCommand": %q}`, commit)}))
	for _, name := range []string{"plain", "app"} {
		h.Expect(name, commit, want)
		rig.Equal(t, "root's commit", h.Sbx("exec", name, "--user", "root", "--", "sh", "-c", commit), want)
	}
	// As in the images of dev containers, whose git is built for /usr/local.
	h.Sbx("create", "own", "--env", "PATH=/workspace/own/bin:/usr/bin:/bin", "--repo", ownGit(h))
	h.Expect("own", "cd /; git config user.email; grep -c zoe /tmp/gitconfig", "zoe@example.com\n1")
	h.Expect("app", "git config --global user.email other@example.com; cd /tmp; git config user.email", "other@example.com")
}

// ownGit is a repository whose bin/git has its system configuration in another place.
func ownGit(h *rig.Host) string {
	dir := filepath.Join(h.Dir, "own")
	h.WriteFiles(dir, map[string]string{"bin/git": "#!/bin/sh\nGIT_CONFIG_SYSTEM=/tmp/gitconfig exec /usr/bin/git \"$@\"\n"})
	rig.Must(h.T, os.Chmod(dir+"/bin/git", 0o755))
	return h.Repo("own", nil)
}
