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

const (
	// quickStep is how long a step may take without being shown at all.
	quickStep = 500 * time.Millisecond
	// longWork is when the elapsed time and the path of a log become worth showing.
	longWork = 10 * time.Second
	// heartbeat is how often a step that goes on is repeated where no bar can be drawn.
	heartbeat = 30 * time.Second
)

// display shows progress: a bar on a terminal, and otherwise a line for each slow step.
type display struct {
	out *os.File
	// quiet shows nothing. It is set by a flag, before any work.
	quiet bool

	mu sync.Mutex
	// told is nil unless the work is a prelude. It holds the notices so far.
	told      map[string]bool
	stepsOver bool
	// began is when the first step came, and printed when the last line about one went out.
	began, printed time.Time
	// logSince is when the step's log was first named, and logShown the last log whose path was shown.
	logSince  time.Time
	logShown  string
	stepShown bool

	step  api.Progress
	timer *time.Timer
	bar   *progressbar.ProgressBar
}

func newDisplay(out *os.File) *display { return &display{out: out} }

// reporting shows the progress of work that this process does itself.
func (a *app) reporting(ctx context.Context) context.Context {
	return progress.With(ctx, func(e progress.Event) { a.progress.show(api.Progress(e)) })
}

// beginPrelude is for work that only leads up to a command's own output, perhaps in many
// workspaces. Each notice is shown once, and steps leave lines only once the wait is long.
func (d *display) beginPrelude() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.told = map[string]bool{}
}

// endPrelude shows no more steps, which would get among the command's output.
func (d *display) endPrelude() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reset()
	d.stepsOver = true
}

func (d *display) show(p api.Progress) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.Step != "" && p.Log != d.step.Log {
		d.logSince = time.Now()
	}
	switch {
	case d.quiet, d.told[p.Notice]:
	case p.Notice != "":
		if d.told != nil {
			d.told[p.Notice] = true
		}
		d.print("sbx: note: " + termtext.Line(p.Notice) + "\n")
	case p.Output != "":
		d.print(termtext.Lines(p.Output))
	case d.stepsOver:
	case p.Step == d.step.Step && (p.Total == d.step.Total || d.bar == nil):
		d.step = p
	case p.Step == d.step.Step:
		d.step = p
		d.newBar()
	default:
		if d.began.IsZero() {
			d.began, d.printed = time.Now(), time.Now()
		}
		// Once a bar is up, the next follows at once, so that the line does not flicker.
		// Nor may a long row of quick steps pass in silence.
		delay := quickStep
		if d.bar != nil || time.Since(d.printed) >= heartbeat {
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

func (d *display) print(text string) {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	fmt.Fprint(d.out, text)
}

func (d *display) draw() {
	if term.IsTerminal(int(d.out.Fd())) && os.Getenv("TERM") != "dumb" {
		d.drawBar()
	} else {
		d.drawLine()
	}
	if log := d.step.Log; log != "" && log != d.logShown && time.Since(d.logSince) >= longWork {
		d.logShown = log
		d.print("The log of this step is " + termtext.Line(log) + "\n")
	}
	d.timer.Reset(100 * time.Millisecond)
}

// elapsed is empty until the work is long.
func (d *display) elapsed() string {
	if took := time.Since(d.began); took >= longWork {
		return fmt.Sprintf(" (%s)", took.Truncate(time.Second))
	}
	return ""
}

func (d *display) drawLine() {
	if d.told != nil && time.Since(d.began) < longWork || d.stepShown && time.Since(d.printed) < heartbeat {
		return
	}
	d.stepShown, d.printed = true, time.Now()
	d.print(termtext.Line(d.step.Step) + "..." + d.elapsed() + "\n")
}

func (d *display) drawBar() {
	if d.bar == nil {
		d.newBar()
	}
	// A bar that is full would count as finished, and never be cleared.
	done := d.step.Done
	if d.step.Total > 0 {
		done = min(done, d.step.Total-1)
	}
	d.bar.Describe(d.title())
	_ = d.bar.Set64(done)
	_ = d.bar.RenderBlank()
}

func (d *display) newBar() {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	total := d.step.Total
	if total <= 0 {
		total = -1
	}
	d.bar = progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(d.out), progressbar.OptionSetDescription(d.title()), progressbar.OptionSetElapsedTime(false),
		progressbar.OptionShowBytes(d.step.Bytes), progressbar.OptionSetWidth(16),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSpinnerType(14),
		progressbar.OptionSetSpinnerChangeInterval(0))
}

// title leaves room for the rest of the bar, since a line that wraps cannot be drawn over.
func (d *display) title() string {
	title, elapsed, room := []rune(termtext.Line(d.step.Step)), d.elapsed(), 50
	if d.step.Total <= 0 {
		room = 25
	}
	if width, _, err := term.GetSize(int(d.out.Fd())); err == nil && width > 0 {
		title = title[:min(len(title), max(width-room-len(elapsed), 10))]
	}
	return string(title) + elapsed
}

func (d *display) reset() {
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.bar != nil {
		_ = d.bar.Clear()
	}
	d.step, d.timer, d.bar, d.stepShown = api.Progress{}, nil, nil, false
}

// clear ends the work, so that something else can be printed.
func (d *display) clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reset()
	d.began = time.Time{}
}
