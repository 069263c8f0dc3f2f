package remote

import (
	"context"

	"sbx/gitsync/internal/hostgit"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
)

// confineTenant gives a git that has no credential but the one in a's own address.
func confineTenant(ctx context.Context, git hostgit.Git, a gitaddr.Address) (hostgit.Git, error) {
	// ssh finds its keys by the user's ID, whatever the environment says.
	if !a.IsHTTP() {
		return git, problem.New(problem.Forbidden, "%s would be fetched with the host's keys, which a tenant may not use", a.Public).
			Next("name it as https://HOST/PATH, or as https://USER:TOKEN@HOST/PATH if it is private")
	}
	git, err := confine(ctx, git, a)
	if a.User+a.Password != "" {
		git = withPassword(git, a)
	}
	return git, err
}

// withPassword leaves the user's helpers out, or one would store it.
func withPassword(git hostgit.Git, a gitaddr.Address) hostgit.Git {
	const helper = `!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$SBX_GIT_USERNAME" "$SBX_GIT_PASSWORD"; }; f`
	return git.Set("credential.helper", "").Set("credential."+a.Scheme+"://"+a.Authority()+".helper", helper).
		Setenv("SBX_GIT_USERNAME="+a.User, "SBX_GIT_PASSWORD="+a.Password)
}
