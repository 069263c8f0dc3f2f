package cluster

import (
	"time"

	"sbx/pkg/api"
)

// AccountsPath, in a POST of an [AccountsRequest], gives [KeptAccounts]. Any node can answer it.
const AccountsPath = "/node/accounts"

// An AccountsRequest asks for what the store has of the accounts of nodes that are not there to be asked.
type AccountsRequest struct {
	api.AccountRequest
	// Answered are the holders of the leases of the nodes that are.
	Answered []string `json:"answered"`
}

// KeptAccounts is the part of an account that the copies in the store give.
type KeptAccounts struct {
	Account api.Account `json:"account"`
	// CopiedAt has the time of the latest copy, by the holder of a node's lease.
	CopiedAt map[string]time.Time `json:"copied_at"`
}
