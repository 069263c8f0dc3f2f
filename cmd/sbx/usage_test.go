package main

import (
	"bytes"
	"encoding/csv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/pkg/api"
)

func TestALabelStaysTextInCSV(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		label := rapid.StringOf(rapid.SampledFrom([]rune("=+-@'\",; aé＝"))).Draw(t, "label")
		var out bytes.Buffer
		err := writeAccountCSV(&out, api.Account{By: "label:a,b", Rows: []api.AccountRow{{Tenant: "web", Group: label, Consumption: api.Consumption{StorageGiBHours: 1e-9}}}})
		records, unread := csv.NewReader(&out).ReadAll()
		if err != nil || unread != nil || len(records) != 2 || records[0][1] != "label:a,b" || records[1][4] != "0.000000001" {
			t.Fatalf("got %q, %v, %v", records, err, unread)
		}
		if cell := records[1][1]; strings.TrimPrefix(cell, "'") != label || strings.IndexAny(strings.TrimSpace(cell), "=+-@＝") == 0 {
			t.Fatalf("%q became %q", label, cell)
		}
	})
}
