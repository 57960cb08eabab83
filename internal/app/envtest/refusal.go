package envtest

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/setpoint/setpoint/internal/api/features"
)

// declareHidden declares flags that help leaves out, since that would otherwise be mostly about what is not there.
func (c commandLine) declareHidden(names string) {
	for name := range strings.FieldsSeq(names) {
		name, bare := strings.CutSuffix(name, "?")
		shorthand := ""
		if len(name) == 1 {
			shorthand = name
		}
		c.StringP(name, shorthand, "", "")
		flag := c.Lookup(name)
		flag.Hidden = true
		if bare {
			flag.NoOptDefVal = "true"
		}
	}
}

// checkRefusals reports all the flags at once, so that one run tells what the variable has to list.
func (c commandLine) checkRefusals(all []refusal) (errs error) {
	for _, r := range all {
		for name := range strings.FieldsSeq(strings.ReplaceAll(r.names, "?", "")) {
			if flag := c.Lookup(name); flag.Changed && !r.harmless(flag.Value.String()) {
				errs = errors.Join(errs, c.refuse(name, r.reason))
			}
		}
	}
	return errs
}

// refuse stops the start because of a flag, unless the user has chosen to do without it. It leaves out the value, which
// may be secret.
func (c commandLine) refuse(name, reason string) error {
	if features.Ignored(os.Getenv(features.IgnoreVariable)).Has(name) {
		c.warn("the flag %q has no effect in Setpoint: %s", "--"+name, reason)
		return nil
	}
	return fmt.Errorf("--%s cannot be honoured: %s. To start without it, set %s=%s", name, reason, features.IgnoreVariable, name)
}

// TellSuite prints why a program has failed to where the test prints, if envtest discards the program's own output.
// Envtest itself only says that it has waited in vain. This needs Linux's /proc, and does nothing elsewhere.
func TellSuite(program Program, failure error) {
	own, err := os.Stderr.Stat()
	if null, nullErr := os.Stat(os.DevNull); err != nil || nullErr != nil || !os.SameFile(own, null) {
		return
	}
	suite, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return
	}
	defer suite.Close()
	_, _ = fmt.Fprintf(suite, "Setpoint, standing in for %s, has failed: %v\n", program, failure)
}
