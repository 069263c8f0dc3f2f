// Package kind has the kinds of error that compose-go asks after. None of them is ever made.
package kind

import (
	"math/big"

	"golang.org/x/text/message"
)

type (
	Type struct {
		Invalid
		Want []string
	}
	Minimum struct {
		Invalid
		Want *big.Rat
	}
	Maximum              Minimum
	AdditionalProperties struct{ Invalid }
)

// Invalid is the one kind that is made.
type Invalid struct{}

func (Invalid) LocalizedString(*message.Printer) string {
	return "has a value that Compose does not allow there"
}
