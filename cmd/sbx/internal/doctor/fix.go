package doctor

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/sys/apparmor"
	"sbx/pkg/api"
)

// A Fix is a remedy that takes one command as root.
type Fix struct {
	Why    string
	Script string
}

// String is the command as a user would type it.
func (f Fix) String() string {
	return "sudo sh -c '" + strings.ReplaceAll(f.Script, "'", `'\''`) + "'"
}

// Fixes gives those that a report calls for. program is the path of sbx.
func Fixes(report api.Diagnosis, program string) (fixes []Fix, _ error) {
	if slices.ContainsFunc(report.Checks, func(c api.Check) bool { return c.Remedy == apparmor.Remedy() }) {
		script, err := apparmor.Install(program)
		if err != nil {
			return nil, err
		}
		fixes = append(fixes, Fix{"AppArmor keeps sbx from making user namespaces, which its fast drivers need. This profile allows them for " + program + " alone", script})
	}
	if slices.ContainsFunc(report.Checks, func(c api.Check) bool { return c.Name == shutdownCheck && c.Status == "warn" }) {
		fixes = append(fixes, Fix{"At a shutdown, systemd may not wait until your workspaces are saved. This has it wait up to 5 minutes for your units", stopLimitScript()})
	}
	return fixes, nil
}

// Offer shows the command, and runs it if the answer is yes.
func (f Fix) Offer(ctx context.Context, answers *bufio.Reader, out io.Writer) (ran bool, _ error) {
	fmt.Fprintf(out, "%s:\n\n  %s\n\nRun it? [y/N] ", f.Why, f)
	// Ctrl-C only ends the context, and cannot end a read.
	answered := make(chan string, 1)
	go func() {
		line, _ := answers.ReadString('\n') // No answer is a no.
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return false, context.Cause(ctx)
	case answer := <-answered:
		if answer != "y" && answer != "yes" {
			fmt.Fprintln(out, "Nothing was changed.")
			return false, nil
		}
	}
	args := []string{"sudo", "sh", "-c", f.Script}
	if os.Geteuid() == 0 {
		args = args[1:]
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = out, out
	if err := cmd.Run(); err != nil {
		return false, problem.New(problem.Unavailable, "the command failed: %w", err).Next("have an administrator run it")
	}
	return true, nil
}
