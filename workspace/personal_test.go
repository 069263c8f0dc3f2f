package workspace

import (
	"os"
	"os/exec"
	"testing"
)

func TestDotfilesGoOverTheLinksOfEarlierOnes(t *testing.T) {
	const twice = `for text in old new; do
		mkdir -p stage/.config/tool && echo $text | tee stage/.bashrc >stage/.config/tool/rc && sh -c "$1" sh "$PWD/stage" || exit
	done
	cat .bashrc .config/tool/rc; ls -A`
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", twice, "sh", dotfilesScript)
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	if out, err := cmd.CombinedOutput(); string(out) != "new\nnew\n.bashrc\n.config\ndotfiles\ndotfiles.before-dotfiles\n" {
		t.Errorf("got %v:\n%s", err, out)
	}
}
