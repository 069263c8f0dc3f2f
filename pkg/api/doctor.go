package api

// A Diagnosis is what a host can run.
type Diagnosis struct {
	// OK says that a create can work, or for the stored state that nothing is damaged.
	OK bool `json:"ok"`
	// Driver and Isolation are what a create would use.
	Driver    string  `json:"driver"`
	Isolation string  `json:"isolation"`
	Checks    []Check `json:"checks"`
}

// A Check is one finding.
type Check struct {
	Name string `json:"name"`
	// Status is ok, warn or fail. A warning makes sbx slower or less able, but does not stop it.
	Status string `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}
