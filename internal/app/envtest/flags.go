package envtest

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
)

// A commandLine is the flags of a program, and the streams for its help and warnings.
type commandLine struct {
	*pflag.FlagSet
	out Output
	// versions maps each value of --version to the text that it prints.
	versions map[string]string
	version  *string
}

// Output is where a program prints.
type Output struct{ Stdout, Stderr io.Writer }

func newCommandLine(program Program, out Output, versions map[string]string) commandLine {
	flags := pflag.NewFlagSet(string(program), pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Usage = func() {
		_, _ = fmt.Fprintf(out.Stderr, "This is Setpoint, standing in for %s under envtest. It knows these flags:\n%s",
			program, flags.FlagUsages())
	}
	version := flags.String("version", "false", "print the version and exit")
	flags.Lookup("version").NoOptDefVal = "true"
	return commandLine{flags, out, versions, version}
}

// parse parses the arguments, and reports whether the program is to run. Envtest first runs it with --help, to see
// which flags it has.
func (c commandLine) parse(args []string) (run bool, err error) {
	if err = c.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return false, nil
	}
	if err != nil || *c.version == "false" {
		return err == nil, err
	}
	text, known := c.versions[*c.version]
	if !known {
		return false, fmt.Errorf("--version takes no such value as %q", *c.version)
	}
	_, err = fmt.Fprintln(c.out.Stdout, text)
	return false, err
}

// commaList splits the value of a flag that upstream declares as one string. Given twice, such a flag keeps
// its last value, where a pflag.StringSlice would keep both.
func commaList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

// unknown returns the names of the flags that are not declared.
func (c commandLine) unknown(args []string) (names []string) {
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		name := strings.TrimLeft(flag, "-")
		if name != flag && name != "" && !unicode.IsDigit(rune(name[0])) && c.Lookup(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

func (c commandLine) warn(format string, args ...any) {
	_, _ = fmt.Fprintf(c.out.Stderr, "warning: "+format+"\n", args...)
}
