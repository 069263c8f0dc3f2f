package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/audit"
	"sbx/internal/state/checkouts"
	"sbx/pkg/api"
	"sbx/workspace/internal/gitlogin"
	"sbx/workspace/internal/supervisorapi"
)

const maxBrokerConnections = 64

func (s *supervisor) serveGit(ctx context.Context, req supervisorapi.GitRequest) error {
	s.admit()
	guest := gitsync.Guest(s.runInGuest)
	if req.Fetch != "" {
		return guest.Fetch(ctx, req.Fetch)
	}
	if req.IfMoved {
		if known := checkouts.Read(s.Dir, s.record.Git.Repos).Checkouts; len(known) > 0 && guest.StillAt(ctx, known[0]) {
			return nil
		}
	}
	for _, repo := range s.record.Git.Repos {
		if req.Branch == "" {
			break
		}
		if err := guest.Branch(ctx, repo.Dir, req.Branch); err != nil {
			return err
		}
	}
	return s.refreshGitState(ctx)
}

// noteCaller takes the login of whoever made a request. What it returns is for the request's end.
func (s *supervisor) noteCaller(req supervisorapi.Request) (done func()) {
	s.git.mu.Lock()
	defer s.git.mu.Unlock()
	if len(req.Caller) > 0 {
		s.Git.Login.Env = gitlogin.Keep(s.Git.Login.Env, req.Caller)
		s.callers = append(s.callers, &req.Caller)
	}
	return func() {
		s.git.mu.Lock()
		s.callers = slices.DeleteFunc(s.callers, func(env *[]string) bool { return env == &req.Caller })
		s.git.mu.Unlock()
		if req.Op == supervisorapi.OpExec || req.Op == supervisorapi.OpSSH || req.Op == supervisorapi.OpHooks {
			s.git.poke()
		}
	}
}

// login is what the broker authenticates with now.
func (s *supervisor) login() gitsync.Login {
	s.git.mu.Lock()
	defer s.git.mu.Unlock()
	login := s.Git.Login
	for _, env := range s.callers {
		login.Env = gitlogin.During(login.Env, *env)
	}
	return login
}

// startGit serves the broker and keeps the last known state, until the machine ends.
func (s *supervisor) startGit() error {
	if len(s.record.Git.Repos) == 0 {
		return nil
	}
	listener, err := s.network.Listen(gitsync.BrokerPort)
	if err != nil {
		return err
	}
	pushes := audit.NewThrottle(s.Audit)
	server := &http.Server{ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	broker := gitsync.NewBroker(gitsync.BrokerConfig{
		Access: s.Git.Access, Cache: s.Cache.Mirrors(), Scratch: s.Dir.Broker(),
		Login: s.login,
		Pushed: func(p gitsync.Push) {
			// A guest can be refused or send files at any rate, and must not push its real pushes out of the log that way.
			switch {
			case p.Refusal != "":
				pushes.Record(api.AuditEvent{Kind: api.AuditDenied, Protocol: "git", Target: p.Repo, Detail: "push " + cmp.Or(p.Ref, p.LargeFile.OID, "of anything") + ": " + p.Refusal})
			case p.LargeFile.OID != "":
				pushes.Record(api.AuditEvent{Kind: api.AuditAllowed, Protocol: "git", Target: p.Repo, Bytes: p.LargeFile.Size, Detail: "large file " + p.LargeFile.OID})
			default:
				s.Audit.Record(api.AuditEvent{Kind: api.AuditPush, Target: p.Repo, Detail: fmt.Sprintf("%s %s -> %s", p.Ref, cmp.Or(p.Old, "new"), cmp.Or(p.New, "deleted"))})
			}
		},
	})
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A pause would cut a long push off, and a poll must not keep the guest awake.
		if r.Method != http.MethodGet {
			defer s.usage.enter()()
			defer s.git.poke()
		}
		broker.ServeHTTP(w, r)
	})
	context.AfterFunc(s.ending, func() {
		server.Close()
		pushes.Flush()
	})
	go server.Serve(netutil.LimitListener(listener, maxBrokerConnections)) //nolint:errcheck // it ends with the machine
	go s.keepGitState()
	return nil
}

// runInGuest is a [gitsync.Guest]. Its commands are no session, and are not audited.
func (s *supervisor) runInGuest(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	client, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return 0, err
	}
	process, err := client.Start(ctx, agentproto.Command{Argv: argv, Workdir: string(os.PathSeparator), Env: []string{"LC_ALL=C"}})
	if err != nil {
		return 0, err
	}
	// Nothing here may wait for a guest that has stopped answering, closing included.
	defer func() { go process.Close() }()
	if stdin != nil {
		go func() {
			_, _ = io.Copy(process.Stdin, stdin) // the command's end tells
			_ = process.Stdin.Close()
		}()
	}
	type result struct {
		code           int
		stdout, stderr []byte
		err            error
	}
	finished := make(chan result, 1)
	go func() {
		const limit = 16 << 20
		var r result
		var both sync.WaitGroup
		both.Go(func() {
			r.stderr, _ = io.ReadAll(io.LimitReader(process.Stderr, 64<<10))
			_, _ = io.Copy(io.Discard, process.Stderr) // or a git with many warnings would wait for ever
		})
		if r.stdout, _ = io.ReadAll(io.LimitReader(process.Stdout, limit)); len(r.stdout) == limit {
			finished <- result{err: problem.New(problem.Conflict, "git in the workspace printed more than sbx will read")}
			return
		}
		both.Wait()
		r.code, r.err = process.Wait()
		finished <- r
	}()
	select {
	case r := <-finished:
		_, outErr := stdout.Write(r.stdout)
		_, _ = stderr.Write(r.stderr) // it only explains the code
		return r.code, cmp.Or(r.err, outErr)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}
