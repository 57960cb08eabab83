//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"time"
)

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second
	// promptly is how soon a signal must end a program, on a busy machine.
	promptly = 5 * time.Second
)

var readyMessage = regexp.MustCompile(`Ctrl-C stops the cluster\.\n`)

// A process is a program in the background, whose output can be waited for.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

type output struct {
	mu      sync.Mutex
	text    bytes.Buffer
	changed chan struct{}
}

func (o *output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.text.Write(text)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// startProcess finds the program by the PATH in env.
func startProcess(dir string, env []string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command("/usr/bin/env", args...), exited: make(chan struct{})}
	p.stdout.changed, p.stderr.changed = make(chan struct{}, 1), make(chan struct{}, 1)
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = dir, env, &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // exitCode reports the result.
		close(p.exited)
	}()
	return p, nil
}

// await returns once stdout matches.
func (p *process) await(pattern *regexp.Regexp) error { return p.awaitIn(&p.stdout, pattern) }

func (p *process) awaitIn(out *output, pattern *regexp.Regexp) error {
	timeout := time.After(patience)
	for !pattern.MatchString(out.String()) {
		select {
		case <-out.changed:
		case <-p.exited:
			if !pattern.MatchString(out.String()) {
				return p.errorf("exited without printing %q", pattern)
			}
		case <-timeout:
			return p.errorf("did not print %q", pattern)
		}
	}
	return nil
}

func (p *process) exitCode(within time.Duration) (int, error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-time.After(within):
		return 0, p.errorf("still runs after %v", within)
	}
}

// kill is kill -9, and returns once the process is gone.
func (p *process) kill() {
	_ = p.cmd.Process.Signal(os.Kill) // it may have exited
	<-p.exited
}

func (p *process) errorf(format string, args ...any) error {
	return fmt.Errorf("%q %s\nstdout:\n%s\nstderr:\n%s", p.cmd.Args[1:], fmt.Sprintf(format, args...), &p.stdout, &p.stderr)
}
