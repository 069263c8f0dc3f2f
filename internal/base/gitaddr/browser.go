package gitaddr

import (
	"net/url"
	"strings"
)

// Readings lists what a web address may mean, the likeliest first. Only the
// server can tell a page of the repository a/b from a repository a/b/tree/c.
func (a Address) Readings() []Address {
	if !a.IsHTTP() || strings.HasSuffix(a.Path, ".git") && !strings.Contains(a.Path, "/tree/") {
		return []Address{a}
	}
	var readings []Address
	parts := strings.Split(strings.TrimPrefix(a.Path, "/"), "/")
	for i := 1; i < len(parts) && len(readings) < 2; i++ {
		if page := pageRef(parts[i:]); page != "" && parts[i-1] != "-" {
			reading := a.withPath("/" + strings.Join(parts[:i], "/"))
			reading.Page = page
			readings = append(readings, reading)
		}
	}
	readings = append(readings, a)
	if first := readings[0]; !strings.HasSuffix(first.Path, ".git") && first.Path != "/" {
		readings = append(readings, first.withPath(first.Path+".git"))
	}
	return readings
}

// pageRef knows the pages of GitHub, GitLab, Gitea and Bitbucket.
func pageRef(parts []string) string {
	rest := strings.TrimPrefix(strings.Join(parts, "/"), "-/")
	for _, prefix := range []string{"tree/", "blob/", "commit/", "commits/", "releases/tag/", "tags/", "src/branch/", "src/tag/", "src/commit/", "src/"} {
		if ref, found := strings.CutPrefix(rest, prefix); found {
			return ref
		}
	}
	for prefix, namespace := range map[string]string{"pull/": "refs/pull/", "pulls/": "refs/pull/", "merge_requests/": "refs/merge-requests/"} {
		if tail, found := strings.CutPrefix(rest, prefix); found {
			number, _, _ := strings.Cut(tail, "/")
			return namespace + number + "/head"
		}
	}
	return ""
}

func (a Address) withPath(path string) Address {
	a.Path, a.Public = path, a.Scheme+"://"+a.Authority()+(&url.URL{Path: path}).EscapedPath()
	return a
}
