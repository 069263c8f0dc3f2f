package isolation

import "testing"

func TestEverySpellingThatIsPrintedCanBeDemanded(t *testing.T) {
	for demand, want := range map[string][3]bool{
		"": {true, true, true}, "any": {true, true, true}, "gvisor": {false, false, true},
		"vm": {true, true, false}, "microvm": {true, true, false}, "emulated-microvm": {true, true, false},
	} {
		if err := CheckDemand(demand); err != nil {
			t.Error(err)
		}
		for i, isolation := range []string{"microvm", "emulated-microvm", "gvisor"} {
			if err := Check(demand, isolation); (err == nil) != want[i] {
				t.Errorf("%q of %s: %v", demand, isolation, err)
			}
		}
	}
	if CheckDemand("micro-vm") == nil {
		t.Error("a misspelt demand passed")
	}
}
