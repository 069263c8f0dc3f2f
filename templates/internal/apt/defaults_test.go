package apt

import (
	"testing"
)

func TestTheDefaultMirrorOfATool(t *testing.T) {
	const want = `deb [signed-by=key] http://mirror.example/debian bookworm main
deb [signed-by=key] http://mirror.example/debian bookworm-updates main
deb [signed-by=key] http://mirror.example/debian-security bookworm-security main
`
	for _, text := range []string{
		"# see http://bugs.example/debian\n    my $mirror    = 'http://mirror.example/debian';\n",
		"Suite: x\nBaseURI: http://mirror.example/debian/\r\nBaseURI: http://second.example/debian/\n",
	} {
		if got, _ := render(mirrorsIn([]byte(text)), false, "key"); got != want {
			t.Errorf("%q gave\n%s", text, got)
		}
	}
	if got := mirrorsIn([]byte("see http://mirror.example/debian")); got != nil {
		t.Errorf("got %v", got)
	}
}
