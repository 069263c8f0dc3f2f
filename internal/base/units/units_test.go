package units

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{
		"2G": 2 * GiB, "2GB": 2 * GiB, "2gib": 2 * GiB, "2Gi": 2 * GiB, "512m": 512 * MiB,
		" 1.5 GiB ": 1536 * MiB, ".5g": 512 * MiB, "010k": 10 * KiB, "7b": 7, "1T": TiB,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1G", "1,5G", "1.2.3G", "2X", "1e3M", "2G2M", "99999999999T", "２G"} {
		if got, err := ParseSize(text); !problem.Is(err, problem.Invalid) {
			t.Errorf("ParseSize(%q) = %d, %v; want a refusal", text, got, err)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1h 30min": 90 * time.Minute, "1.5H": 90 * time.Minute,
		"7d": 7 * day, "2 weeks": 14 * day, "250ms": 250 * time.Millisecond, "off": 0, "Never": 0, "0": 0,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("ParseDuration(%q) = %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "h", "-5m", "1h30", "1:30", "5 fortnights", "99999d", "3000d3000d"} {
		if got, err := ParseDuration(text); !problem.Is(err, problem.Invalid) {
			t.Errorf("ParseDuration(%q) = %s, %v; want a refusal", text, got, err)
		}
	}
}

func TestBareNumbersAreRefusedWithSpellingsThatWork(t *testing.T) {
	_, sizeErr := ParseSize("512")
	_, durationErr := ParseDuration("30")
	for err, want := range map[error]string{sizeErr: "512M", durationErr: "30m"} {
		if err == nil || !strings.Contains(problem.From(err).Hint, want) {
			t.Errorf("%v does not suggest %s", err, want)
		}
	}
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, 100*TiB).Draw(t, "size")
		if got, err := ParseSize(FormatSize(size)); err != nil || max(got-size, size-got) > size/19 {
			t.Fatalf("%d was written %s and read %d, %v", size, FormatSize(size), got, err)
		}
		d := time.Duration(rapid.Int64Range(1, int64(MaxDuration/time.Second)).Draw(t, "seconds")) * time.Second
		if got, err := ParseDuration(FormatDuration(d)); err != nil || got > d || d-got > d/24 {
			t.Fatalf("%s was written %s and read %s, %v", d, FormatDuration(d), got, err)
		}
		if got, err := ParseDuration(fmt.Sprint(d)); err != nil || got != d {
			t.Fatalf("%s was read %s, %v", d, got, err)
		}
	})
}

func TestNoTextGivesANegativeValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[-0-9. a-zA-Z/+]{0,24}`).Draw(t, "text")
		size, _ := ParseSize(text)
		d, _ := ParseDuration(text)
		if size < 0 || d < 0 || d > MaxDuration {
			t.Fatalf("%q gave %d and %s", text, size, d)
		}
	})
}
