package agentproto

// EnvironFile has a workspace's variables, each ended by a NUL, for the processes that are older than they are.
// A template's start makes it, and each hello brings it up to date.
const EnvironFile = "/dev/shm/sbx-environ"
