package main

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/internal/proto/desktop"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// maxDesktopOutput is more than a screenshot of 8K noise takes.
const maxDesktopOutput = 128 * units.MiB

func (a *app) desktop() *cobra.Command {
	var asJSON, printOnly, viewOnly bool
	cmd := &cobra.Command{
		Use:   "desktop NAME",
		Short: "Show a workspace's desktop in your browser",
		Long: `Show the desktop of a workspace from the desktop template in your browser, starting it if need be, and print the address.

The address is guarded like those of "sbx url". The browser is that of $BROWSER, or else the system's.`,
		Example: "  sbx create gui --template desktop\n  sbx desktop gui",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			said, err := onDesktop(ctx, c, args[0], desktop.Viewer())
			if err != nil {
				return err
			}
			var port uint16
			var password string
			if _, err := fmt.Sscanf(string(said), "%d %64s", &port, &password); err != nil {
				return problem.New(problem.Unavailable, "the desktop of %s answered %.60q, and not with its port", args[0], said).Next("use the desktop template")
			}
			preview, err := c.Preview(ctx, args[0], int(port))
			if err != nil {
				return err
			}
			// A fragment outlasts the redirects that trade the token for a cookie, and is never sent.
			settings := url.Values{"autoconnect": {"true"}, "resize": {"scale"}, "password": {password}, "view_only": {fmt.Sprint(viewOnly)}}
			preview.URL += "#" + settings.Encode()
			if a.onServersLoopback(preview.URL) {
				a.say("sbx: note: that is an address on the server's loopback; after `sbx forward %s %d`, open http://localhost:%[2]d/#%s", args[0], port, settings.Encode())
			} else if !printOnly && !asJSON {
				if err := browse(preview.URL); err != nil {
					a.say("sbx: note: open this address yourself, because %v", err)
				}
			}
			return a.report(asJSON, preview, []string{preview.URL})
		}),
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "only print the address")
	cmd.Flags().BoolVar(&viewOnly, "view-only", false, "have the page send no clicks or keys")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// browse does not wait, since a browser that was not running yet lasts as long as its window.
func browse(address string) error {
	choice, _, _ := strings.Cut(os.Getenv("BROWSER"), ":")
	argv := strings.Fields(choice)
	if _, err := exec.LookPath(choice); err == nil {
		argv = []string{choice} // its path may have spaces
	}
	switch {
	case len(argv) > 0:
	case runtime.GOOS == "darwin":
		argv = []string{"open"}
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "":
		return problem.New(problem.Unavailable, "this session has no display, and BROWSER is not set")
	default:
		argv = []string{"xdg-open"}
	}
	if last := len(argv) - 1; last > 0 && argv[last] == "%s" {
		argv = argv[:last]
	}
	browser := exec.Command(argv[0], append(argv[1:], address)...)
	if err := browser.Start(); err != nil {
		return err
	}
	return browser.Process.Release()
}

// onDesktop runs a command of package desktop, and gives what it printed.
func onDesktop(ctx context.Context, c *client.Client, name string, argv []string) ([]byte, error) {
	out, complaint := &frontBuffer{room: maxDesktopOutput}, &frontBuffer{room: 2 * units.KiB}
	exit, err := c.Run(ctx, name, api.ExecRequest{Argv: argv}, client.Streams{Stdout: out, Stderr: complaint})
	switch {
	case err != nil:
		return nil, err
	case exit.Code == desktop.CodeMissing:
		return nil, problem.New(problem.Conflict, "%s has no desktop", name).Next("make a workspace that has one with `sbx create --template desktop`")
	case exit.Code != 0:
		return nil, problem.New(problem.Unavailable, "the desktop of %s failed: %s", name, strings.TrimSpace(termtext.Lines(complaint.kept.String()))).
			Next("try again; `sbx stop %s` ends it, and the next command starts it afresh", name)
	case out.room < 0:
		return nil, problem.New(problem.Invalid, "the desktop of %s sent more than %s", name, units.FormatSize(maxDesktopOutput)).Next("use a smaller screen")
	}
	return out.kept.Bytes(), nil
}

// A frontBuffer keeps the front of what is written to it. Its room is negative once it has dropped something.
type frontBuffer struct {
	kept bytes.Buffer
	room int64
}

func (b *frontBuffer) Write(p []byte) (int, error) {
	b.kept.Write(p[:min(int64(len(p)), max(b.room, 0))])
	b.room -= int64(len(p))
	return len(p), nil
}
