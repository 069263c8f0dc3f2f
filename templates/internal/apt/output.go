package apt

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/templates/internal/store"
)

// Run runs apt or a program that drives it, as the named step. It turns the
// output into progress events, and a failure into a problem.
func Run(ctx context.Context, job *store.Job, cmd *exec.Cmd, step string) error {
	ctx = progress.WithLog(ctx, job.LogPath())
	progress.Step(ctx, "%s", step)
	out := output{step: step, report: func(e progress.Event) { progress.Report(ctx, e) }}
	if err := job.Run(ctx, cmd, out.read); err != nil {
		code, hint := advise(out.complaints)
		cause := err.Error()
		if len(out.complaints) > 0 {
			cause = out.complaints[0]
		}
		return problem.New(code, "%s failed: %s", filepath.Base(cmd.Path), presentable(cause)).
			Next("%s; the log is %s", hint, job.LogPath())
	}
	return nil
}

const maxComplaints = 20

// output follows the lines of apt, dpkg and mmdebstrap in the C locale.
type output struct {
	step   string
	report func(progress.Event)

	// mmdebstrap installs in two rounds, and apt announces the size of each.
	round, packages, fetched, installed int64

	complaints []string
	failedURL  string // of an Err: line, whose reason is on the next
}

func (o *output) read(line string) {
	o.readComplaint(line)
	var upgraded, added int64
	if n, _ := fmt.Sscanf(line, "%d upgraded, %d newly installed", &upgraded, &added); n == 2 && added > 0 {
		o.round++
		o.packages, o.fetched, o.installed = upgraded+added, 0, 0
	}
	what := "the core system"
	if o.round > 1 {
		what = "the tools"
	}
	switch {
	case strings.HasPrefix(line, "dlstatus:"):
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			if percent, err := strconv.ParseFloat(fields[2], 64); err == nil {
				o.measure(o.step, int64(percent), 100)
			}
		}
	case strings.HasPrefix(line, "Get:"):
		o.fetched++
		o.measure("Downloading "+what, o.fetched, o.packages)
	case strings.HasPrefix(line, "Unpacking "), strings.HasPrefix(line, "Setting up "):
		o.installed++
		o.measure("Installing "+what, o.installed, 2*o.packages)
	case strings.HasPrefix(line, "I: extracting archives"):
		o.report(progress.Event{Step: "Unpacking " + what})
	case strings.HasPrefix(line, "I: creating tarball"):
		o.report(progress.Event{Step: "Packing the template"})
	}
}

func (o *output) measure(step string, done, total int64) {
	if total > 0 {
		o.report(progress.Event{Step: step, Done: min(max(done, 0), total), Total: total})
	}
}

// readComplaint keeps the first errors: the later ones only say that a step failed.
func (o *output) readComplaint(line string) {
	complaint := ""
	switch {
	case o.failedURL != "":
		complaint, o.failedURL = o.failedURL+": "+strings.TrimSpace(line), ""
	case strings.HasPrefix(line, "Err:"):
		_, rest, _ := strings.Cut(line, " ")
		o.failedURL = cmp.Or(rest, "a download")
	case strings.HasPrefix(line, "E: "):
		complaint = line[len("E: "):]
	case strings.HasPrefix(line, "dpkg: error"), strings.Contains(line, "No space left on device"):
		complaint = strings.TrimSpace(line)
	}
	if complaint != "" && len(o.complaints) < maxComplaints {
		o.complaints = append(o.complaints, complaint)
	}
}

func advise(complaints []string) (problem.Code, string) {
	text := strings.ToLower(strings.Join(complaints, "\n"))
	mentions := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if strings.Contains(text, phrase) {
				return true
			}
		}
		return false
	}
	switch {
	case mentions("no space left", "enough free space", "quota exceeded"):
		return problem.NoRoom, "free 1 GiB in the cache and in the temporary directory, or move them with SBX_CACHE and TMPDIR"
	// apt goes on to call a repository that refused it unsigned, so this comes first.
	case mentions(" 401 ", " 403 ", " 407 "):
		return problem.Unavailable, "check the credentials for the mirror and the proxy"
	case mentions("certificate"):
		return problem.Unavailable, "set SSL_CERT_FILE to the certificate of the mirror's authority"
	case mentions("not valid yet", "is expired"):
		return problem.Unavailable, "check the host's clock, or set " + mirrorVariable + " to a mirror that is up to date"
	case mentions("signature", "not signed", "clearsigned"):
		return problem.Unavailable, "upgrade debian-archive-keyring, or set " + mirrorVariable + " to a mirror that carries Debian's own signatures"
	case mentions("http://", "https://"):
		return problem.Unavailable, "check the network and the proxy, or set " + mirrorVariable + " to a Debian mirror that this host can reach"
	}
	return problem.Unavailable, "try again"
}

// presentable makes a line that may quote a proxy's address or a server's
// words safe to show.
func presentable(line string) string {
	line = regexp.MustCompile(`://[^/\s]*@`).ReplaceAllString(line, "://")
	line = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, line)
	return fmt.Sprintf("%.300s", line)
}
