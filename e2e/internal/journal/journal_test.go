package journal

import (
	"strings"
	"testing"
	"time"
)

func TestWhatTheModelAllows(t *testing.T) {
	second := func(n int) time.Time { return time.Unix(int64(n), 0) }
	between := second(1).Add(time.Millisecond)
	for name, c := range map[string]struct {
		// Writes 1 and 2 were acknowledged at those seconds, and 3 was not. This is the reply to 4.
		file       string
		recoveries []Recovery
		snapshots  []string
		want       Tally
		complaint  string
	}{
		"all":                       {file: "1 2 3 4"},
		"one that had no reply":     {file: "1 2 4"},
		"a silent loss":             {file: "1 4", complaint: "no recovery"},
		"a lost node":               {file: "1 4", recoveries: []Recovery{{between, true}}, want: Tally{Lost: 1}},
		"a loss before the backup":  {file: "4", recoveries: []Recovery{{between, true}}, complaint: "write 1"},
		"a node that was cut off":   {file: "1 4", recoveries: []Recovery{{between, false}}, snapshots: []string{"1 2 3"}, want: Tally{Kept: 1}},
		"a snapshot that is old":    {file: "1 4", recoveries: []Recovery{{between, false}}, snapshots: []string{"1"}, complaint: "came back"},
		"a command that ran twice":  {file: "1 2 4 4", complaint: "twice"},
		"a command that never ran":  {file: "1 2", complaint: "not made"},
		"another workspace's write": {file: "1 2 4 9", complaint: "nobody"},
	} {
		var m Model
		for i, file := range []string{"1", "1 2"} {
			if err := m.Acknowledge(m.Next(), file, second(i+1)); err != nil {
				t.Fatal(err)
			}
		}
		m.Next()
		var got Tally
		err := m.Acknowledge(m.Next(), c.file, second(4))
		if err == nil {
			got, err = m.Settle(c.file, c.recoveries, c.snapshots)
		}
		if (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) || err == nil && got != c.want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
