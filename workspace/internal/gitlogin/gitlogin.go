// Package gitlogin decides what the git broker takes from the environments of
// sbx's commands. The broker acts long after a command has ended, and for
// forks too, so what was meant for one command must not stay with it.
package gitlogin

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"
)

const (
	agentVariable  = "SSH_AUTH_SOCK"
	configVariable = "GIT_CONFIG_GLOBAL"
	// moreVariable names further variables that the user wants the broker to have.
	moreVariable = "SBX_GIT_ENV"
	// numbered starts the variables that hold settings: GIT_CONFIG_COUNT, GIT_CONFIG_KEY_0 and GIT_CONFIG_VALUE_0.
	numbered = "GIT_CONFIG_"

	maxConfig = 1 << 20
)

// Allowed gives the part of an environment that the broker may ever use. A workspace keeps that of its create.
func Allowed(env []string) []string {
	if len(env) == 0 {
		return nil
	}
	return parse(env).only(route).encode()
}

// Usual stands in for the environment of a create that has been forgotten. This process
// was started by some command too, so it gives nothing that was meant for git alone.
func Usual() []string {
	return Allowed(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") || strings.HasPrefix(entry, moreVariable+"=")
	}))
}

// Keep adds a later command's credentials to what is kept. What the command lacks stays,
// so that a cron job does not take a login's credentials away.
func Keep(kept, command []string) []string {
	older, newer := parse(kept), parse(command)
	if file := newer.variables[configVariable]; file != "" && file != older.variables[configVariable] {
		newer.settings = append(helpersIn(file), newer.settings...)
	}
	return older.under(newer.only(credential)).only(route).encode()
}

// During gives the environment for as long as a command runs, whose credentials have been kept.
func During(kept, command []string) []string {
	newer := parse(command).only(route)
	// Of two commands, the credentials of the later one hold.
	maps.DeleteFunc(newer.variables, func(name, _ string) bool { return variableKind(name, nil) == credential })
	newer.settings = slices.DeleteFunc(newer.settings, func(s setting) bool { return settingKind(s.key) == credential })
	return parse(kept).under(newer).encode()
}

// An environment has git's numbered settings apart, since two lists cannot be merged by their numbers.
type environment struct {
	variables map[string]string
	settings  []setting
}

type setting struct{ key, value string }

func parse(env []string) environment {
	e := environment{variables: map[string]string{}}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		e.variables[name] = value
	}
	count, _ := strconv.Atoi(e.variables[numbered+"COUNT"]) // or there are none
	for i := range min(count, len(env)) {
		e.settings = append(e.settings, setting{e.variables[fmt.Sprint(numbered, "KEY_", i)], e.variables[fmt.Sprint(numbered, "VALUE_", i)]})
	}
	maps.DeleteFunc(e.variables, func(name, _ string) bool {
		return name == numbered+"COUNT" || strings.HasPrefix(name, numbered+"KEY_") || strings.HasPrefix(name, numbered+"VALUE_")
	})
	return e
}

// encode never gives nil, which to git's callers means this process's environment.
func (e environment) encode() []string {
	env := []string{fmt.Sprint(numbered, "COUNT=", len(e.settings))}
	for i, s := range e.settings {
		env = append(env, fmt.Sprint(numbered, "KEY_", i, "=", s.key), fmt.Sprint(numbered, "VALUE_", i, "=", s.value))
	}
	for _, name := range slices.Sorted(maps.Keys(e.variables)) {
		env = append(env, name+"="+e.variables[name])
	}
	return env
}

func (e environment) more() []string {
	return strings.Fields(strings.ReplaceAll(e.variables[moreVariable], ",", " "))
}

// only drops what is of a lesser kind.
func (e environment) only(least kind) environment {
	more := e.more()
	maps.DeleteFunc(e.variables, func(name, _ string) bool { return variableKind(name, more) < least })
	e.settings = slices.DeleteFunc(e.settings, func(s setting) bool { return settingKind(s.key) < least })
	return e
}

// under lays newer over e. An ssh agent stays if the newer one is gone.
func (e environment) under(newer environment) environment {
	if _, err := os.Stat(newer.variables[agentVariable]); err != nil && e.variables[agentVariable] != "" {
		delete(newer.variables, agentVariable)
	}
	maps.Copy(e.variables, newer.variables)
	e.settings = append(slices.DeleteFunc(e.settings, func(old setting) bool {
		return slices.ContainsFunc(newer.settings, func(s setting) bool { return strings.EqualFold(s.key, old.key) })
	}), newer.settings...)
	return e
}

// helpersIn reads the [credential] sections of a file of git's settings. It is git's part to complain of a bad one.
func helpersIn(file string) (settings []setting) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxConfig {
		return nil
	}
	text, err := os.ReadFile(file)
	parsed := config.New()
	if err != nil || config.NewDecoder(bytes.NewReader(text)).Decode(parsed) != nil {
		return nil
	}
	add := func(prefix string, options config.Options) {
		for _, o := range options {
			settings = append(settings, setting{prefix + o.Key, o.Value})
		}
	}
	section := parsed.Section("credential")
	add("credential.", section.Options)
	for _, site := range section.Subsections {
		add("credential."+site.Name+".", site.Options)
	}
	return settings
}
