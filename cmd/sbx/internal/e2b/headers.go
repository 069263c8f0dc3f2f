package e2b

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/state/secrets"
	"sbx/pkg/api"
)

// grants gives the secrets that put the rules' headers into a sandbox's requests. Each header's text is
// a secret itself. The stored secrets that it names come last, and are read at each use, so an update holds at once.
func (s *Server) grants(rules map[string][]hostRule) (granted []api.Secret, _ error) {
	if len(rules) == 0 {
		return nil, nil
	}
	known, err := s.presentSecrets()
	if err != nil {
		return nil, err
	}
	hosts := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(rules)) {
		headers := map[string]string{}
		for _, rule := range rules[host] {
			for name, text := range rule.Transform.Headers {
				headers[http.CanonicalHeaderKey(name)] = text
			}
		}
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			text := headers[name]
			for _, x := range known.all() {
				if strings.Contains(text, x.Placeholder) {
					text, hosts[x.storedName()] = strings.ReplaceAll(text, x.Placeholder, secrets.Placeholder(x.storedName())), append(hosts[x.storedName()], host)
				}
			}
			switch {
			case strings.Contains(text, "${e2b."):
				return nil, invalid("the header %.100q names a secret that does not exist", name).Next("create the secret first")
			case name == "" || strings.TrimSpace(text) == "":
				return nil, unsupported("an empty header in a rule")
			}
			granted = append(granted, api.Secret{Name: grantPrefix + "HEADER_" + strconv.Itoa(len(granted)+1), Hosts: []string{host}, Header: name, Value: text})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		granted = append(granted, api.Secret{Name: name, Hosts: hosts[name]})
	}
	return granted, nil
}
