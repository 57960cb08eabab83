package main

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
)

// goRunFolder matches where "go run" keeps a program: its work folder, or an entry of the build cache.
var goRunFolder = regexp.MustCompile(`/go-build\d+/b\d+/exe$|/[0-9a-f]{64}-d$`)

// invocation returns what the user must type to run this program again.
func invocation() string {
	program := os.Args[0]
	if filepath.Base(program) == program { // found in PATH
		return quote(program)
	}
	if build, ok := debug.ReadBuildInfo(); ok && goRunFolder.MatchString(filepath.ToSlash(filepath.Dir(program))) {
		if _, err := os.Stat("cmd/setpoint/main.go"); err == nil {
			return "go run ./cmd/setpoint"
		}
		return "go run " + build.Path
	}
	// The user may type the command in another folder.
	if absolute, err := filepath.Abs(program); err == nil {
		program = absolute
	}
	return quote(program)
}

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// quote quotes text as one word for the platform's shell.
func quote(text string) string {
	switch {
	case plainWord.MatchString(filepath.ToSlash(text)):
		return text
	case runtime.GOOS == "windows":
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
