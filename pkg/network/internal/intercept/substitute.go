package intercept

import (
	"encoding/base64"
	"net/http"
	"strings"

	"sbx/internal/state/secrets"
)

// maxSubstitutions bounds how much a guest can make a header grow.
const maxSubstitutions = 8

// substitute puts the secrets' values in place of their placeholders. It gives
// the names of those that it used, and what must not come back to the guest.
func substitute(header http.Header, granted []Secret) (used []string, hidden mask, err error) {
	for _, secret := range granted {
		if secret.Header != "" {
			header.Set(secret.Header, secret.Placeholder)
		}
		value, missing := secret.Value()
		hidden = hidden.with(value)
		left := maxSubstitutions
		replace := func(text string) string {
			n := min(strings.Count(text, secret.Placeholder), left)
			left -= n
			return strings.Replace(text, secret.Placeholder, value, n)
		}
		for name, texts := range header {
			if secrets.Steers(name) {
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
