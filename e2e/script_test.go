//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

func TestScripts(t *testing.T) {
	dependOnBinary(t)
	testscript.Run(t, testscript.Params{
		Dir:   "testdata",
		Setup: setUp,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"anonymous":  command(1, (*script).anonymous),
			"await":      command(2, (*script).await),
			"capture":    command(2, (*script).capture),
			"damage":     command(2, (*script).damage),
			"eventually": command(2, (*script).eventually),
			"logged":     command(2, (*script).logged),
			"port":       command(1, (*script).port),
			"refused":    command(3, (*script).refused),
			"signal":     command(2, (*script).signal),
			"snapshot":   command(1, (*script).snapshot),
			"start":      command(2, (*script).start),
			"up":         command(0, (*script).up),
		},
	})
}

// A script is the state of one scenario.
type script struct {
	*testscript.TestScript
	background map[string]*process
}

type scriptKey struct{}

// setUp defines $DATA, the default data folder, and $BYSTANDER, the address of a server that no
// request may reach. It takes the place of localhost:8080 as the server that kubectl guesses.
func setUp(env *testscript.Env) error {
	t := env.T().(testing.TB)
	bystander := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s %s reached a server that nobody named", r.Method, r.URL)
	}))
	env.Defer(bystander.Close)
	home := filepath.Join(env.WorkDir, "home")
	env.Vars = append(env.Vars, isolatedEnv(home)...)
	env.Setenv("DATA", filepath.Join(home, "state", "setpoint"))
	env.Setenv("BYSTANDER", bystander.Listener.Addr().String())
	env.Setenv("KUBERNETES_MASTER", bystander.URL)
	env.Values[scriptKey{}] = &script{background: map[string]*process{}}
	return os.MkdirAll(home, 0o700)
}

func command(minArgs int, run func(*script, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < minArgs {
			ts.Fatalf("this command takes at least %d arguments, and no !", minArgs)
		}
		s := ts.Value(scriptKey{}).(*script)
		s.TestScript = ts
		run(s, args)
	}
}

func (s *script) spawn(args []string) *process {
	var env []string
	for _, name := range []string{"HOME", "XDG_STATE_HOME", "PATH", "KUBECONFIG", "KUBERNETES_MASTER"} {
		env = append(env, name+"="+s.Getenv(name))
	}
	p, err := startProcess(s.MkAbs("."), env, args...)
	s.Check(err)
	s.Defer(p.kill)
	return p
}

func (s *script) named(name string) *process {
	if s.background[name] == nil {
		s.Fatalf("nothing was started as %q", name)
	}
	return s.background[name]
}

// show makes a process's output what the next stdout and stderr commands look at.
func (s *script) show(p *process) {
	_, _ = io.WriteString(s.Stdout(), p.stdout.String())
	_, _ = io.WriteString(s.Stderr(), p.stderr.String())
}

func (s *script) pattern(text string) *regexp.Regexp {
	pattern, err := regexp.Compile("(?m)" + text)
	s.Check(err)
	return pattern
}

// start NAME PROGRAM… runs a program in the background.
func (s *script) start(args []string) { s.background[args[0]] = s.spawn(args[1:]) }

// await NAME PATTERN waits until a background program has printed a match.
func (s *script) await(args []string) {
	p := s.named(args[0])
	s.Check(p.await(s.pattern(args[1])))
	s.show(p)
}

// logged NAME PATTERN is await for stderr.
func (s *script) logged(args []string) {
	p := s.named(args[0])
	s.Check(p.awaitIn(&p.stderr, s.pattern(args[1])))
	s.show(p)
}

// port VARIABLE stores a port that is free on loopback.
func (s *script) port(args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	s.Setenv(args[0], fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	s.Check(listener.Close())
}

// up FLAG… starts "setpoint up" under the name "up", and waits until it is ready.
func (s *script) up(flags []string) {
	s.start(append([]string{"up", "setpoint", "up"}, flags...))
	s.await([]string{"up", readyMessage.String()})
}

// signal NAME INT|TERM|KILL ends a background program. Unless killed, it must exit promptly with 0.
func (s *script) signal(args []string) {
	p := s.named(args[0])
	signal := map[string]os.Signal{"INT": os.Interrupt, "TERM": syscall.SIGTERM, "KILL": os.Kill}[args[1]]
	s.Check(p.cmd.Process.Signal(signal))
	code, err := p.exitCode(promptly)
	s.Check(err)
	if code != 0 && signal != os.Kill {
		s.Check(p.errorf("exited with %d", code))
	}
	s.show(p)
}

// eventually PATTERN PROGRAM… repeats a program until it succeeds and prints a match.
func (s *script) eventually(args []string) {
	pattern := s.pattern(args[0])
	for deadline := time.Now().Add(patience); ; {
		p := s.spawn(args[1:])
		code, err := p.exitCode(patience)
		s.Check(err)
		if code == 0 && pattern.MatchString(p.stdout.String()) {
			s.show(p)
			return
		}
		if time.Now().After(deadline) {
			s.Check(p.errorf("never printed %q", pattern))
		}
	}
}

// capture VARIABLE PATTERN stores what the pattern's first group matches in the last stdout.
func (s *script) capture(args []string) {
	match := s.pattern(args[1]).FindStringSubmatch(s.ReadFile("stdout"))
	if len(match) < 2 {
		s.Fatalf("no match for %q in stdout", args[1])
	}
	s.Setenv(args[0], match[1])
}

// refused FOLDER PATTERN PROGRAM… expects exit code 1, one matching line on stderr and nothing else,
// and the folder as it was before.
func (s *script) refused(args []string) {
	before := s.describe(args[0])
	p := s.spawn(args[2:])
	code, err := p.exitCode(patience)
	s.Check(err)
	message := p.stderr.String()
	if code != 1 || p.stdout.String() != "" || strings.Count(message, "\n") != 1 ||
		!s.pattern("^error: .*"+args[1]).MatchString(message) {
		s.Check(p.errorf("exited with %d; want 1, and one line that matches %q", code, args[1]))
	}
	if after := s.describe(args[0]); after != before {
		s.Fatalf("the folder changed from\n%sto\n%s", before, after)
	}
	s.show(p)
}

// anonymous PATH… prints the status that the local cluster gives a client without credentials.
func (s *script) anonymous(paths []string) {
	config, err := clientcmd.BuildConfigFromFlags("",
		cmp.Or(s.Getenv("KUBECONFIG"), filepath.Join(s.Getenv("DATA"), "kubeconfig")))
	s.Check(err)
	client, err := rest.HTTPClientFor(rest.AnonymousClientConfig(config))
	s.Check(err)
	for _, path := range paths {
		response, err := client.Get(config.Host + path)
		s.Check(err)
		s.Check(response.Body.Close())
		_, _ = fmt.Fprintln(s.Stdout(), response.StatusCode, path)
	}
}
