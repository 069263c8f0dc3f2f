package tenant

// Lend gives a tenant the built-in templates that the operator has by now.
func (s *Store) Lend(name string) {
	if r, err := s.read(name); err == nil {
		s.lendTemplates(s.home.Tenant(name), r)
	}
}
