package gitlogin

import (
	"path"
	"slices"
	"strings"
)

// A kind says how long a variable or a setting holds. Each kind holds wherever those before it do.
type kind int

const (
	// dropped is all that is not listed here, such as GIT_SSL_NO_VERIFY and http.sslVerify.
	dropped kind = iota
	// route says which programs and files git uses, and how it reaches a server. That can weaken a check too.
	route
	// credential is a secret or a name, or says where one is.
	credential
)

// Makers' prefixes are not listed whole, because each has a variable that turns its TLS checks off.
var (
	credentialVariables = []string{
		agentVariable, "SSH_SK_PROVIDER", "KRB5CCNAME", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "GNUPGHOME", "PASSWORD_STORE_DIR",
		"GIT_SSL_CERT", "GIT_SSL_CERT_TYPE", "GIT_SSL_KEY_TYPE", "GIT_PROXY_SSL_CERT", "GIT_USER*", "GIT_PASS*", "GIT_TOKEN*",
		"TOKEN", "PASSWORD", "USERNAME", "*_TOKEN", "*_ACCESSTOKEN", "*_TOKEN_FILE", "*_PAT", "*_PASSWORD", "*_PASS", "*_USER", "*_USERNAME", "*_SECRET", "*_KEY", "*_KEY_ID", "*_CREDENTIALS",
		"GCM_CREDENTIAL_STORE", "GCM_PLAINTEXT_STORE_PATH", "GCM_NAMESPACE", "GCM_PROVIDER", "AWS_PROFILE", "AWS_ROLE_ARN", "AWS_SHARED_CREDENTIALS_FILE",
		"OP_SESSION_*", "OP_ACCOUNT", "BW_SESSION", "REMOTE_CONTAINERS_IPC",
	}
	routeVariables = []string{
		"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "LD_LIBRARY_PATH", moreVariable,
		"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GIT_PROXY_SSL_CAINFO",
		configVariable, "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT", "GIT_PROXY_COMMAND", "GIT_HTTP_PROXY_AUTHMETHOD",
		"GH_HOST", "GH_CONFIG_DIR", "GLAB_CONFIG_DIR", "AWS_CONFIG_FILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "VAULT_ADDR", "KRB5_CONFIG",
	}

	// Settings are without the address that may stand in their middle.
	credentialSettings = []string{
		"credential.helper", "credential.username", "credential.usehttppath", "credential.credentialstore", "credential.provider", "credential.namespace",
		"http.sslcert", "http.sslkey", "http.cookiefile",
	}
	// A header or a rewritten address may hold a token, but may as well send a push elsewhere.
	routeSettings = []string{"http.extraheader", "url.insteadof", "url.pushinsteadof", "core.sshcommand", "http.proxy", "http.sslcainfo", "http.sslcapath", "safe.directory"}
)

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // they are well formed
		return matched
	})
}

// variableKind takes more for routes as well.
func variableKind(name string, more []string) kind {
	switch {
	case matches(credentialVariables, name):
		return credential
	case slices.Contains(routeVariables, name), slices.Contains(more, name):
		return route
	}
	return dropped
}

func settingKind(key string) kind {
	section, _, _ := strings.Cut(key, ".")
	switch name := strings.ToLower(section + path.Ext(key)); {
	case slices.Contains(credentialSettings, name):
		return credential
	case slices.Contains(routeSettings, name):
		return route
	}
	return dropped
}
