package agentproto

// CallWarn takes a line of text, shows it on every terminal, and answers with their number.
const CallWarn = "warn@sbx"
