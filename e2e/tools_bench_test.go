package e2e

import (
	"testing"

	"sbx/e2e/internal/rig"
)

// BenchmarkCreateWithTools times creates whose layers are cached against plain ones, in turns.
func BenchmarkCreateWithTools(b *testing.B) {
	eachDriver(b, func(d driven) {
		tools := []string{"--tool", "python@3.14", "--tool", "node@22", "--tool", "uv"}
		d.WriteFiles(d.Dir, map[string]string{"named/.gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
		var first, plain, withTools, withIdentity rig.Samples
		create := func(s *rig.Samples, h *rig.Host, flags ...string) {
			s.Time(func() { h.Sbx(append([]string{"create", "w"}, flags...)...); d.run("w") })
			h.Sbx("rm", "--force", "w")
		}
		create(&first, d.Host, tools...)
		for range rig.Rounds(20) {
			create(&plain, d.Host)
			create(&withTools, d.Host, tools...)
			create(&withIdentity, d.With("HOME="+d.Dir+"/named"))
		}
		d.Report("plain", plain, nil)
		d.Report("three-tools", withTools, plain)
		d.Report("git-identity", withIdentity, plain)
	})
}
