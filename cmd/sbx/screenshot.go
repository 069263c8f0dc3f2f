package main

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/internal/base/problem"
	"sbx/internal/proto/desktop"
	"sbx/internal/sys/durable"
	"sbx/pkg/client"
)

const pngSignature = "\x89PNG\r\n\x1a\n"

func (a *app) screenshot() *cobra.Command {
	return &cobra.Command{
		Use:   "screenshot NAME FILE",
		Short: "Write a picture of a workspace's desktop as a PNG",
		Long: `Write a picture of the desktop of a workspace from the desktop template as a PNG, starting the desktop if need be.
FILE is replaced whole or not at all, and - is standard output.`,
		Example: "  sbx screenshot gui screen.png",
		Args:    needs(0, "NAME", "FILE"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			name, file := args[0], args[1]
			info, statErr := os.Stat(file)
			if file == "-" && term.IsTerminal(int(a.stdout.Fd())) || file == "" || statErr == nil && info.IsDir() {
				return problem.New(problem.Invalid, "a picture cannot be written to %q here", file).Next("name a file, such as screen.png")
			}
			picture, err := onDesktop(ctx, c, name, desktop.Screenshot())
			if err != nil {
				return err
			}
			switch {
			case !bytes.HasPrefix(picture, []byte(pngSignature)):
				return problem.New(problem.Unavailable, "what scrot made in %s is not a PNG", name).Next("use the desktop template")
			case file == "-":
				_, err = a.stdout.Write(picture)
			case statErr == nil && !info.Mode().IsRegular():
				err = os.WriteFile(file, picture, 0o644) // a rename would replace the pipe or the device itself
			default:
				err = durable.WriteFile(file, picture, 0o644)
			}
			if err != nil {
				return fmt.Errorf("write the screenshot: %w", err)
			}
			return nil
		}),
	}
}
