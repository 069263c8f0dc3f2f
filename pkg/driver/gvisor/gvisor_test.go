package gvisor

import (
	"testing"

	"sbx/pkg/driver/internal/conformance"
)

func TestMain(m *testing.M) {
	Main()
	conformance.Main(m)
}

func TestConformance(t *testing.T) { conformance.Run(t, conformance.Config{New: New}) }
