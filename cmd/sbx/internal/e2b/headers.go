package e2b

import "sbx/pkg/api"

// grants gives the secrets that put the rules' headers into a sandbox's requests.
func (s *Server) grants(rules map[string][]hostRule) ([]api.Secret, error) {
	for _, list := range rules {
		for _, rule := range list {
			if len(rule.Transform.Headers) > 0 {
				return nil, unsupported("rules that set headers")
			}
		}
	}
	return nil, nil
}
