package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
)

// quickStep is how long a step may take without being shown at all.
const quickStep = 500 * time.Millisecond

// display shows progress: a bar on a terminal, and otherwise a line for each slow step.
type display struct {
	out *os.File

	mu    sync.Mutex
	step  api.Progress
	timer *time.Timer
	bar   *progressbar.ProgressBar
}

func newDisplay(out *os.File) *display { return &display{out: out} }

// reporting shows the progress of work that this process does itself.
func (a *app) reporting(ctx context.Context) context.Context {
	return progress.With(ctx, func(e progress.Event) { a.progress.show(api.Progress(e)) })
}

func (d *display) show(p api.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case p.Notice != "":
		if d.bar != nil {
			_ = d.bar.Clear()
		}
		fmt.Fprintf(d.out, "sbx: note: %s\n", termtext.Line(p.Notice))
	case p.Output != "":
		if d.bar != nil {
			_ = d.bar.Clear()
		}
		fmt.Fprint(d.out, termtext.Lines(p.Output))
	case p.Step == d.step.Step && (p.Total == d.step.Total || d.bar == nil):
		d.step = p
	case p.Step == d.step.Step:
		d.step = p
		d.newBar()
	default:
		// Once a bar is up, the next follows at once, so that the line does not flicker.
		delay := quickStep
		if d.bar != nil {
			delay = 0
		}
		d.reset()
		d.step = p
		var timer *time.Timer
		timer = time.AfterFunc(delay, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.timer == timer {
				d.draw()
			}
		})
		d.timer = timer
	}
}

func (d *display) draw() {
	if !term.IsTerminal(int(d.out.Fd())) || os.Getenv("TERM") == "dumb" {
		fmt.Fprintf(d.out, "%s...\n", termtext.Line(d.step.Step))
		return
	}
	if d.bar == nil {
		d.newBar()
	}
	// A bar that is full would count as finished, and never be cleared.
	done := d.step.Done
	if d.step.Total > 0 {
		done = min(done, d.step.Total-1)
	}
	_ = d.bar.Set64(done)
	_ = d.bar.RenderBlank()
	d.timer.Reset(100 * time.Millisecond)
}

func (d *display) newBar() {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	total, room := d.step.Total, 50
	if total <= 0 {
		total, room = -1, 25
	}
	// A line that wraps cannot be drawn over.
	title := []rune(termtext.Line(d.step.Step))
	if width, _, err := term.GetSize(int(d.out.Fd())); err == nil && width > 0 {
		title = title[:min(len(title), max(width-room, 10))]
	}
	d.bar = progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(d.out), progressbar.OptionSetDescription(string(title)),
		progressbar.OptionShowBytes(d.step.Bytes), progressbar.OptionSetWidth(16),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSpinnerType(14),
		progressbar.OptionSetSpinnerChangeInterval(0))
}

func (d *display) reset() {
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	d.step, d.timer, d.bar = api.Progress{}, nil, nil
}

// clear ends the step, so that something else can be printed.
func (d *display) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reset()
}
