package envtest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// A commandLine is the flags of a program, and where it tells of them.
type commandLine struct {
	*pflag.FlagSet
	out io.Writer
}

func newCommandLine(program Program, out io.Writer) commandLine {
	flags := pflag.NewFlagSet(string(program), pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Usage = func() {
		_, _ = fmt.Fprintf(out, "This is Setpoint, standing in for %s under envtest. It knows these flags:\n%s", program, flags.FlagUsages())
	}
	return commandLine{flags, out}
}

// parse reports whether the program is to run. Envtest first asks for help, to see which flags there are.
func (c commandLine) parse(args []string) (run bool, err error) {
	if err = c.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return false, nil
	}
	c.warnOfUnknown(args)
	return err == nil, err
}

// warnOfUnknown names flags without their values, which may be secret.
func (c commandLine) warnOfUnknown(args []string) {
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		if strings.HasPrefix(flag, "-") && c.Lookup(strings.TrimLeft(flag, "-")) == nil {
			c.warn("the flag %q has no effect in Setpoint", flag)
		}
	}
}

func (c commandLine) warn(format string, args ...any) {
	_, _ = fmt.Fprintf(c.out, "warning: "+format+"\n", args...)
}
