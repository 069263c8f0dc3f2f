package intercept

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
)

// maxSubstitutions bounds how much a guest can make a header grow.
const maxSubstitutions = 8

// steering has the headers that HTTP itself reads. A secret has no use in one,
// and the way that the request then fares would tell of its value.
func steering() []string {
	return []string{"Accept-Encoding", "Connection", "Content-Length", "Expect", "Keep-Alive", "Proxy-Connection", "Range", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
}

// substitute puts the secrets' values in place of their placeholders. It gives
// the names of those that it used, and what must not come back to the guest.
func substitute(header http.Header, secrets []Secret) (used []string, hidden mask, err error) {
	for _, secret := range secrets {
		value, missing := secret.Value()
		hidden = hidden.with(value)
		left := maxSubstitutions
		replace := func(text string) string {
			n := min(strings.Count(text, secret.Placeholder), left)
			left -= n
			return strings.Replace(text, secret.Placeholder, value, n)
		}
		for name, texts := range header {
			if slices.Contains(steering(), name) {
				continue
			}
			for i, text := range texts {
				if login, ok := basicLogin(text); ok && strings.Contains(login, secret.Placeholder) {
					encoded := base64.StdEncoding.EncodeToString([]byte(replace(login)))
					texts[i], hidden = "Basic "+encoded, hidden.with(encoded)
				} else {
					texts[i] = replace(text)
				}
			}
		}
		if left == maxSubstitutions {
			continue
		}
		if missing != nil {
			return nil, nil, missing
		}
		used = append(used, secret.Name)
	}
	return used, hidden, nil
}

// basicLogin reads USER:PASSWORD, as git and `curl -u` send it.
func basicLogin(text string) (string, bool) {
	scheme, encoded, _ := strings.Cut(text, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", false
	}
	login, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	return string(login), err == nil
}
