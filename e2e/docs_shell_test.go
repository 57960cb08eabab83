//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A docsShell runs the shell blocks of one page, in a home folder of their own. Each command is a process of
// its own, and exported variables carry over from one to the next.
type docsShell struct {
	t       *testing.T
	home    string
	running []*process // the commands that keep running, oldest first
}

func newShell(t *testing.T) *docsShell { return &docsShell{t: t, home: t.TempDir()} }

// A docsCommand is one command of a block, with the output that the page shows for it, if any.
type docsCommand struct{ line, shown string }

// commandsIn splits a block. In a console block, commands begin with "$ " and all other lines are output.
func commandsIn(block codeBlock) (commands []docsCommand) {
	for line := range strings.Lines(strings.ReplaceAll(block.text, "\\\n", "")) {
		command, prompted := strings.CutPrefix(line, "$ ")
		if prompted || block.language == "sh" || len(commands) == 0 {
			commands = append(commands, docsCommand{line: strings.TrimSpace(command)})
		} else {
			commands[len(commands)-1].shown += line
		}
	}
	return commands
}

func (s *docsShell) runBlock(block codeBlock) {
	commands := commandsIn(block)
	for _, command := range commands[:len(commands)-1] {
		s.run(command, 0)
	}
	switch last := commands[len(commands)-1]; block.marker {
	case "":
		s.run(last, 0)
	case "exits with 1":
		s.run(last, 1)
	case "keeps running":
		s.keepRunning(last)
	default:
		s.t.Fatalf("the marker %q is unknown, or lacks its reason", block.marker)
	}
}

// alreadyBuilt replaces the commands that would compile the binary again, since TestMain has built that
// package and put it on the PATH.
var alreadyBuilt = strings.NewReplacer("go run ./cmd/setpoint ", "setpoint ", "go install ./cmd/setpoint", "true")

func (s *docsShell) start(script string) *process {
	// The data folder is where the pages show it, on macOS too.
	env := append(isolatedEnv(s.home), "XDG_STATE_HOME="+filepath.Join(s.home, ".local", "state"))
	script = "[ ! -f ~/.exports ] || . ~/.exports\n" + alreadyBuilt.Replace(script)
	p, err := startProcess(s.home, env, "sh", "-ec", script)
	s.check(err)
	s.t.Cleanup(p.kill)
	return p
}

// run repeats a command until it prints what the page shows, because a reader types more slowly than the
// controllers work, and the test does not.
func (s *docsShell) run(command docsCommand, wantCode int) {
	pattern := s.patternFor(command.shown)
	for deadline := time.Now().Add(patience); ; {
		p := s.start(command.line + "\nexport -p > ~/.exports")
		code, err := p.exitCode(patience)
		s.check(err)
		switch {
		case code != wantCode:
			s.check(p.errorf("exited with %d, want %d", code, wantCode))
		case pattern.MatchString(p.stdout.String()):
			return
		case time.Now().After(deadline):
			s.check(p.errorf("did not print what the page shows:\n%s", command.shown))
		}
	}
}

// keepRunning returns once the command has printed what the page shows, or else that its cluster is ready.
func (s *docsShell) keepRunning(command docsCommand) {
	pattern := readyMessage
	if command.shown != "" {
		pattern = s.patternFor(command.shown)
	}
	p := s.start("exec " + command.line)
	s.check(p.await(pattern))
	s.running = append(s.running, p)
}

// interrupt sends Ctrl-C to the latest command that keeps running, which must then exit with 0.
func (s *docsShell) interrupt() {
	if len(s.running) == 0 {
		s.t.Fatal("there is no command for Ctrl-C to stop")
	}
	p := s.running[len(s.running)-1]
	s.running = s.running[:len(s.running)-1]
	s.check(p.cmd.Process.Signal(os.Interrupt))
	code, err := p.exitCode(patience)
	s.check(err)
	if code != 0 {
		s.check(p.errorf("exited with %d after Ctrl-C", code))
	}
}

// varying matches the parts of output that differ from run to run.
var varying = []*regexp.Regexp{
	regexp.MustCompile(`(?:-[bcdfghjklmnpqrstvwxz2456789]{5,10})+\b`), // the suffix of a generated name
	regexp.MustCompile(`\d\d:\d\d:\d\d\.\d+ +\d+`),                    // the time and number of a step in a trace
	regexp.MustCompile(`woken by \d+(?:, \d+)*`),
	regexp.MustCompile(`after \d+ restarts?`),
	regexp.MustCompile(`\(for \d+s\)`),
	regexp.MustCompile(`127\.0\.0\.1:\d+`),
}

// patternFor matches output that has the shown lines in their order, with any others between them.
// Spacing is free, "…" stands for any text, and so do the varying parts for any others of their form.
func (s *docsShell) patternFor(shown string) *regexp.Regexp {
	var lines []string
	for line := range strings.Lines(squeeze(strings.ReplaceAll(shown, "/home/ann", s.home))) {
		if line != "…\n" {
			lines = append(lines, `^ *`+linePattern(strings.TrimSuffix(line, "\n"))+` *$`)
		}
	}
	return regexp.MustCompile(`(?m)` + strings.Join(lines, `(?s:.*)`))
}

func linePattern(text string) string {
	for _, part := range varying {
		if at := part.FindStringIndex(text); at != nil {
			return linePattern(text[:at[0]]) + part.String() + linePattern(text[at[1]:])
		}
	}
	return strings.NewReplacer(" ", " +", "…", ".*").Replace(regexp.QuoteMeta(text))
}

func (s *docsShell) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
