package daemon

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func TestAMistakeInABodyIsNamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"memroy": 1}`:   `unknown field "memroy"; check its spelling`,
		`{"cpus": "two"}`: `the field "cpus" cannot be a JSON string`,
		`name=a`:          "send one JSON object",
	} {
		err := decode(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), new(api.CreateRequest))
		if !problem.Is(err, problem.Invalid) {
			t.Fatalf("%s: %v", body, err)
		}
		if got := err.Error() + "; " + problem.From(err).Hint; !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", body, got, want)
		}
	}
}
