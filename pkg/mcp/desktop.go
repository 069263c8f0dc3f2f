package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/desktop"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	desktopTemplate = "desktop"
	// desktopLimit, in milliseconds, covers the start of the desktop and the typing of the longest text.
	desktopLimit = 10 * 60 * 1000
	usualNotches = 3
)

func (s *server) addDesktop(protocol *sdk.Server) {
	add(s, protocol, "screenshot", reads, "Look at the screen of a workspace of the template desktop. To open a program there, give it to start_job.", s.screenshot)
	add(s, protocol, "click", destroys, "Click at a point of the desktop.", s.click)
	add(s, protocol, "type", destroys, "Type text into the desktop's window that has the focus.", s.typeText)
	add(s, protocol, "key", destroys, "Press keys on the desktop.", s.key)
	add(s, protocol, "scroll", destroys, "Turn the mouse's wheel at a point of the desktop.", s.scroll)
}

// onDesktop runs one command at a time in a workspace, so that two calls do not mix their keys.
func (s *server) onDesktop(ctx context.Context, name string, argv []string, stdout io.Writer) error {
	if _, err := s.usable(ctx, name); err != nil {
		return err
	}
	release, err := s.pointing.take(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	said := &termtext.Clip{Tail: 2 << 10}
	exit, err := s.client.Run(ctx, name, api.ExecRequest{Argv: argv, TimeoutMS: desktopLimit}, client.Streams{Stdout: stdout, Stderr: io.MultiWriter(said, newsOf(ctx))})
	switch {
	case err != nil || exit.Code == 0:
		return err
	case exit.Code == desktop.CodeMissing:
		return problem.New(problem.Conflict, "%s has no desktop", name).Next("call create with the template desktop")
	case exit.TimedOut:
		return problem.New(problem.Timeout, "the desktop of %s does not answer", name).Next("%s", rebootAdvice)
	}
	return problem.New(problem.Unavailable, "on the desktop of %s: %s", name, cmp.Or(string(bytes.TrimSpace(said.End())), fmt.Sprint("exit code ", exit.Code))).
		Next("screenshot shows the screen as it is, and exec can look at its programs")
}

type screen struct {
	Width  int `json:"width"`
	Height int `json:"height"`

	pictures
}

func (s screen) text() string {
	return fmt.Sprintf("the screen, %d by %d pixels; click and scroll count from its top left corner", s.Width, s.Height)
}

func (s *server) screenshot(ctx context.Context, in target) (out screen, _ error) {
	png := &termtext.Clip{Head: maxImage + 1}
	if err := s.onDesktop(ctx, in.Workspace, desktop.Screenshot(), png); err != nil {
		return out, err
	}
	size, err := out.attach(png.Start())
	if err != nil {
		return out, problem.New(problem.Unavailable, "the screenshot %w", err).Next("save one as a JPEG with exec and scrot, and call read_file")
	}
	out.Width, out.Height = size.Width, size.Height
	return out, nil
}

type acted struct {
	Done string `json:"done"`
}

func (a acted) text() string { return a.Done }

type point struct {
	target
	X int `json:"x" jsonschema:"in pixels from the left of a screenshot"`
	Y int `json:"y" jsonschema:"in pixels from its top"`
}

func (s *server) click(ctx context.Context, in struct {
	point
	Button string `json:"button,omitempty" jsonschema:"left, which is the default, middle or right"`
	Count  int    `json:"count,omitempty" jsonschema:"2 for a double click"`
}) (acted, error) {
	argv, err := desktop.Click(in.X, in.Y, in.Button, cmp.Or(in.Count, 1))
	if err == nil {
		err = s.onDesktop(ctx, in.Workspace, argv, nil)
	}
	return acted{fmt.Sprintf("clicked at %d,%d", in.X, in.Y)}, err
}

func (s *server) scroll(ctx context.Context, in struct {
	point
	Direction string `json:"direction" jsonschema:"up, down, left or right"`
	Amount    int    `json:"amount,omitempty" jsonschema:"in notches of the wheel; 3 by default"`
}) (acted, error) {
	argv, err := desktop.Scroll(in.X, in.Y, in.Direction, cmp.Or(in.Amount, usualNotches))
	if err == nil {
		err = s.onDesktop(ctx, in.Workspace, argv, nil)
	}
	return acted{fmt.Sprintf("scrolled %s at %d,%d", in.Direction, in.X, in.Y)}, err
}

func (s *server) typeText(ctx context.Context, in struct {
	target
	Text string `json:"text" jsonschema:"a line break in it presses Enter"`
}) (acted, error) {
	argv, err := desktop.Type(in.Text)
	if err == nil {
		err = s.onDesktop(ctx, in.Workspace, argv, nil)
	}
	return acted{"typed the text"}, err
}

func (s *server) key(ctx context.Context, in struct {
	target
	Keys string `json:"keys" jsonschema:"as enter, F5 or ctrl+shift+t; spaces part those that are pressed one after another"`
}) (acted, error) {
	argv, err := desktop.Key(in.Keys)
	if err == nil {
		err = s.onDesktop(ctx, in.Workspace, argv, nil)
	}
	return acted{"pressed " + in.Keys}, err
}
