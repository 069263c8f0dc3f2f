package workspace

import (
	"context"
	"slices"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/progress"
	"sbx/internal/state/hook"
)

// identityScript writes the system's configuration, so that it holds for every user and
// gives way to a ~/.gitconfig. $3 is the same as text, which is quicker than running git and
// serves one that is installed later. A git that is not the distribution's has its file elsewhere.
const identityScript = `printf %s "$3" >>/etc/gitconfig || exit
IFS=:; for dir in $PATH; do [ -x "$dir/git" ] && break; dir=/usr/bin; done
case $dir in /usr/bin | /bin) exit 0 ;; esac
[ -z "$1" ] || git config --system user.name "$1" || exit
[ -z "$2" ] || git config --system user.email "$2"`

// setGitIdentity makes who the author of commits anywhere in the guest.
func (c *creation) setGitIdentity(ctx context.Context, w *workspace, who gitsync.Identity) {
	if who == (gitsync.Identity{}) {
		return
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	text := "\n[user]\n"
	for _, setting := range [][2]string{{"name", who.Name}, {"email", who.Email}} {
		if setting[1] != "" {
			text += "\t" + setting[0] + ` = "` + quote(setting[1]) + "\"\n"
		}
	}
	// An image without a shell has no git either.
	if err := c.runUnseen(ctx, w, "the git identity", "0:0", identityScript, who.Name, who.Email, text); err != nil {
		c.log.Info("could not set the git identity", "workspace", w.name, "error", err)
	}
}

// checkLFS warns of a guest whose git would commit large files whole.
func (c *creation) checkLFS(ctx context.Context, w *workspace, repo string) {
	const script = "command -v git-lfs >/dev/null && git config filter.lfs.clean >/dev/null"
	if c.runUnseen(ctx, w, "the search for git-lfs", "", script) != nil && ctx.Err() == nil {
		progress.Notice(ctx, "%s has files in Git LFS; before you commit changes to them, install git-lfs in the workspace and run `git lfs install`", repo)
	}
}

// runUnseen runs a script of sbx's own, which is too quick to be worth a step.
func (c *creation) runUnseen(ctx context.Context, w *workspace, name, user, script string, args ...string) error {
	command := hook.Command{Argv: slices.Concat(hook.Shell(script), []string{"sh"}, args)}
	sequence := hook.Sequence{Hooks: []hook.Hook{{Name: name, User: user, Commands: []hook.Command{command}}}}
	return c.supervisors.SetUp(progress.With(ctx, func(progress.Event) {}), w.dir, sequence)
}
