package gitlogin

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func settings(pairs ...string) (env []string) {
	for i, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, value))
	}
	return append(env, fmt.Sprint("GIT_CONFIG_COUNT=", len(pairs)))
}

// expect compares the variables, and then the settings that the real git finds.
func expect(t *testing.T, env []string, want ...string) {
	t.Helper()
	cmd := exec.Command("git", "config", "--list")
	cmd.Dir, cmd.Env = "/", append(slices.Clone(env), "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.CombinedOutput()
	got := slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_CONFIG_COUNT") || strings.HasPrefix(entry, "GIT_CONFIG_KEY") || strings.HasPrefix(entry, "GIT_CONFIG_VALUE")
	})
	if got = append(got, strings.Fields(string(out))...); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestWhatTurnsACheckOffNeverReachesTheBroker(t *testing.T) {
	lax := append(settings("http.sslVerify=false", "credential.helper=store", "http.https://a.test/.SSLVERIFY=false", "include.path=/x", "transfer.fsckObjects=false", "credential.allowUnsafeRemotes=true"),
		"GIT_SSL_NO_VERIFY=1", "GIT_SSL_VERSION=sslv3", "GIT_SSL_CIPHER_LIST=NULL", "GIT_CONFIG_PARAMETERS='http.sslverify'='false'", "SSLKEYLOGFILE=/x", "OPENSSL_CONF=/x",
		"LD_PRELOAD=/x", "VAULT_SKIP_VERIFY=1", "GCM_TRACE_SECRETS=1", "NODE_TLS_REJECT_UNAUTHORIZED=0", "GH_TOKEN=t")
	for _, env := range [][]string{Allowed(lax), Keep(nil, lax), During(Keep(nil, lax), lax), Keep(lax, nil)} {
		expect(t, env, "GH_TOKEN=t", "credential.helper=store")
	}
}

func TestOnlyCredentialsOutlastALaterCommand(t *testing.T) {
	create := Allowed(append(settings("url.a.insteadOf=b", "credential.helper=old", "credential.username=me"), "GIT_SSH_COMMAND=mine", "A_TOKEN=1", "B_TOKEN=1"))
	later := append(settings("credential.helper=", "credential.helper=new", "http.proxy=p"), "GIT_SSH_COMMAND=lax", "GIT_SSL_CAINFO=/ca", "B_TOKEN=2")
	kept := Keep(Keep(create, later), later)
	both := []string{"url.a.insteadof=b", "credential.username=me", "credential.helper=", "credential.helper=new"}
	expect(t, kept, append([]string{"A_TOKEN=1", "B_TOKEN=2", "GIT_SSH_COMMAND=mine"}, both...)...)
	expect(t, During(Keep(kept, []string{"B_TOKEN=3"}), later),
		slices.Concat([]string{"A_TOKEN=1", "B_TOKEN=3", "GIT_SSH_COMMAND=lax", "GIT_SSL_CAINFO=/ca"}, both, []string{"http.proxy=p"})...)
}

func TestOfALaterFileOfSettingsTheHelpersStay(t *testing.T) {
	file := t.TempDir() + "/config"
	if err := os.WriteFile(file, []byte("[http]\nsslVerify = false\n[credential]\nhelper = a\n[credential \"https://a.test\"]\nusername = me\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(t, Keep(nil, []string{"GIT_CONFIG_GLOBAL=" + file}), "credential.helper=a", "credential.https://a.test.username=me")
}

func TestAnAgentThatIsGoneReplacesNone(t *testing.T) {
	alive := "SSH_AUTH_SOCK=" + t.TempDir()
	expect(t, Keep([]string{"SSH_AUTH_SOCK=/gone"}, []string{alive}), alive)
	expect(t, Keep([]string{alive}, []string{"SSH_AUTH_SOCK=/gone"}), alive)
}

func TestTheUserCanNameMoreVariables(t *testing.T) {
	env := []string{"MINE=1", "OTHER=2", "SBX_GIT_ENV=ABSENT,MINE"}
	expect(t, Keep(Allowed(env), []string{"MINE=2"}), "MINE=1", "SBX_GIT_ENV=ABSENT,MINE")
	expect(t, Keep(nil, env))
}

func TestTheCommandThatStartedThisProcessLeavesNothingOfGits(t *testing.T) {
	t.Setenv("GIT_SSH_COMMAND", "lax")
	t.Setenv("https_proxy", "p")
	if env := Usual(); slices.Contains(env, "GIT_SSH_COMMAND=lax") || !slices.Contains(env, "https_proxy=p") {
		t.Error("it is not this process's environment without git's variables")
	}
}

func TestACountBeyondTheSettings(t *testing.T) {
	expect(t, Allowed([]string{"GIT_CONFIG_COUNT=2000000000", "GIT_CONFIG_KEY_0=credential.helper", "GIT_CONFIG_VALUE_0=a"}), "credential.helper=a")
}
