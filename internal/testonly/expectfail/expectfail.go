// Package expectfail runs tests that are meant to fail.
package expectfail

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const variable = "SETPOINT_FAILING_TEST"

// Test runs test in a child process, because nothing else can catch a test's failure. The child must fail without a
// panic, and print a match for each pattern. Test returns what it printed.
//
// The child runs the calling test again, up to this call.
func Test(t *testing.T, test func(t *testing.T), patterns ...string) (printed string) {
	t.Helper()
	if os.Getenv(variable) != "" {
		test(t)
		t.SkipNow()
	}
	return Replay(t, "^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$", patterns...)
}

// Replay is like Test, but takes the value of the child's -run flag.
func Replay(t *testing.T, run string, patterns ...string) (printed string) {
	t.Helper()
	cmd := exec.Command(os.Args[0], "-test.run", run, "-test.timeout", "5m")
	cmd.Env = append(os.Environ(), variable+"=1")
	output, err := cmd.CombinedOutput()
	printed = string(output)
	exit, ran := errors.AsType[*exec.ExitError](err)
	if !ran || exit.ExitCode() != 1 || strings.Contains(printed, "DATA RACE") {
		t.Fatalf("the test ended with %v, want an ordinary failure:\n%s", err, printed)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(printed) {
			t.Fatalf("no match for %q in:\n%s", pattern, printed)
		}
	}
	t.Log(printed)
	return printed
}
