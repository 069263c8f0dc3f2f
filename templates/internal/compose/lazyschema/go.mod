module github.com/santhosh-tekuri/jsonschema/v6

go 1.27.3

require (
	github.com/google/jsonschema-go v0.4.4
	golang.org/x/text v0.44.0
)
