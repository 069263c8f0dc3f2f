package checkouts

import (
	"encoding/json"
	"testing"
)

func TestAGrantEncodesAsItDidWhenItWasSealed(t *testing.T) {
	got, err := json.Marshal(Grant{ID: "i", Access: Access{Push: "all", Sources: []Source{
		{Place: Place{Address: "a"}},
		{Place: Place{Address: "b", Stranger: true}, FetchOnly: true, LFS: Place{Address: "c"}},
	}}})
	const want = `{"id":"i","sources":[{"address":"a"},{"address":"b","stranger":true,"fetch_only":true,"lfs":{"address":"c"}}],"push":"all"}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}
