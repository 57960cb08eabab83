// Package browser_test drives the web UI of `setpoint ui` in headless Chromium. It is a module of its own, so that
// Setpoint's importers do not depend on a browser's protocol.
//
// It needs chromium on the PATH. If SCREENSHOTS names a folder, it saves screenshots there.
package browser_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const patience = time.Minute

var setpoint string

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "setpoint-browser-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(folder)
	setpoint = filepath.Join(folder, "setpoint")
	output, err := exec.Command("go", "-C", "../..", "build", "-ldflags=-s -w", "-o", setpoint, "./cmd/setpoint").
		CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, output))
	}
	m.Run()
}

// A session is a cluster, its web UI, and a browser that shows it.
type session struct {
	t    *testing.T
	home string
	tab  context.Context
	// server and ui are the processes of setpoint up and setpoint ui.
	server, ui *exec.Cmd
}

func open(t *testing.T, nodes int) *session {
	s := &session{t: t, home: t.TempDir()}
	_, s.server = s.start("Setpoint is ready", "up", "--in-memory", "--nodes", fmt.Sprint(nodes))
	s.browse()
	return s
}

// browse starts the web UI and the browser. The test fails if the browser's console logs anything, as it does for an
// exception or for a violation of the content security policy.
func (s *session) browse(flags ...string) {
	t := s.t
	address, ui := s.start(`http://\S+`, append([]string{"ui"}, flags...)...)
	s.ui = ui

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox",
			os.Geteuid() == 0))
	browser, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	tab, closeTab := chromedp.NewContext(browser)
	var listening sync.WaitGroup
	t.Cleanup(func() { closeTab(); closeBrowser(); listening.Wait() })
	messages := chromedp.Console(tab)
	listening.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			t.Errorf("the browser has logged: %s", message.Text)
		}
	})
	s.tab = tab
	s.do(chromedp.EmulateViewport(1360, 760), chromedp.Navigate(address))
}

func (s *session) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, setpoint, args...)
	cmd.Env = []string{"HOME=" + s.home, "XDG_STATE_HOME=" + s.home}
	return cmd
}

// start runs a command until the test ends, and returns once it has printed a match.
func (s *session) start(pattern string, args ...string) (match string, cmd *exec.Cmd) {
	ctx, cancel := context.WithCancel(context.Background())
	cmd = s.command(ctx, args...)
	cmd.Stderr = s.t.Output()
	stdout, err := cmd.StdoutPipe()
	s.must(err)
	s.must(cmd.Start())
	s.t.Cleanup(func() { cancel(); _ = cmd.Wait() }) // Wait's error only reports the kill.
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		match = regexp.MustCompile(pattern).FindString(lines.Text())
		if match != "" {
			return match, cmd
		}
	}
	s.t.Fatalf("setpoint %s has ended", args[0])
	return "", nil
}

func (s *session) kubectl(input string, args ...string) string {
	s.t.Helper()
	cmd := s.command(s.t.Context(), append([]string{"kubectl"}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("kubectl %v: %v\n%s", args, err, output)
	}
	return string(output)
}

func (s *session) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *session) do(actions ...chromedp.Action[chromedp.Void]) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.tab, patience)
	defer cancel()
	s.must(chromedp.Do(ctx, actions...))
}

func (s *session) press(keys ...string) {
	s.t.Helper()
	s.do(chromedp.KeyEvent(strings.Join(keys, "")))
}

// evaluate runs a script whose value is a string.
func (s *session) evaluate(script string) string {
	s.t.Helper()
	value, err := chromedp.Run(s.tab, chromedp.Evaluate[string](script))
	s.must(err)
	return value
}

// await waits until an expression is true in the browser.
func (s *session) await(expression string) {
	s.t.Helper()
	_, err := chromedp.Run(s.tab, chromedp.Poll[chromedp.Void](expression,
		chromedp.WithPollingInterval(20*time.Millisecond), chromedp.WithPollingTimeout(patience)))
	if err != nil {
		text, _ := chromedp.Run(s.tab, chromedp.Evaluate[string]("document.body.innerText"))
		s.t.Fatalf("waiting for %s: %v. The web UI says:\n%s", expression, err, text)
	}
}

// matching returns a JavaScript expression for the first visible element whose text matches a pattern. Each run of
// white space counts as one space, and the two parts of a name count as one word.
func matching(selector, pattern string) string {
	return fmt.Sprintf(
		`[...document.querySelectorAll(%q)].find((e) => e.checkVisibility() &&
			new RegExp(%q).test([...e.querySelectorAll(".name")]
				.reduce((text, name) => text.replace(name.innerText, () => name.textContent), e.innerText)
				.replace(/\s+/g, " ")))`, selector, pattern)
}

func (s *session) see(selector, pattern string) {
	s.t.Helper()
	s.await("Boolean(" + matching(selector, pattern) + ")")
}

func (s *session) seeNo(selector, pattern string) {
	s.t.Helper()
	s.await("!" + matching(selector, pattern))
}

// click clicks on whatever is on top at an element's centre, once all animations have ended. It looks and clicks in one
// step, since the page may move between two.
func (s *session) click(selector, pattern string) {
	s.t.Helper()
	s.await(`((wanted) => {
		if (!wanted || document.getAnimations().length > 0) return false;
		const box = wanted.getBoundingClientRect();
		const target = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
		if (!wanted.contains(target)) return false;
		target.closest("button, [tabindex]")?.focus({preventScroll: true});
		for (const type of ["mousedown", "click"]) target.dispatchEvent(new MouseEvent(type, {bubbles: true, detail: 1}));
		return true;
	})(` + matching(selector, pattern) + ")")
}

func (s *session) prefer(scheme string) {
	_, err := chromedp.Call(s.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	s.must(err)
}

func (s *session) screenshot(name string) {
	if folder := os.Getenv("SCREENSHOTS"); folder != "" {
		s.await("document.getAnimations().length === 0")
		picture, err := chromedp.Run(s.tab, chromedp.CaptureScreenshot())
		s.must(err)
		s.must(os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o644))
	}
}
