//go:build unix

package e2e

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestDocsExamples follows the README and the guides as a reader would, one code block after another.
// Every block is run against the real binary, unless an HTML comment on the line before it says otherwise:
//
//	<!-- not run: REASON -->   The block cannot run in "go test".
//	<!-- excerpt of: FILE -->  The block quotes a file that other tests use. "// …" stands for omitted lines.
//	<!-- keeps running -->     The block's last command runs until Ctrl-C, as if in a terminal of its own.
//	<!-- exits with 1 -->      The block's last command has that exit code.
//
// The comment <!-- Ctrl-C -->, in a paragraph of its own, stops the latest command that keeps running.
func TestDocsExamples(t *testing.T) {
	dependOnBinary(t)
	guides, err := fs.Glob(repository, "docs/guides/*.md")
	if err != nil || len(guides) == 0 {
		t.Fatalf("found no guides: %v", err)
	}
	for _, name := range append(guides, "README.md", "docs/testing.md", "docs/writing-controllers.md") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shell := newShell(t)
			for _, block := range readPage(t, name).blocks {
				marker, argument, _ := strings.Cut(block.marker, ": ")
				switch {
				case marker == "not run" && argument != "":
				case marker == "excerpt of":
					checkExcerpt(t, block.text, argument)
				case marker == ctrlC:
					shell.interrupt()
				case block.language == "sh" || block.language == "console":
					shell.runBlock(block)
				default:
					t.Errorf("nothing checks this block; mark it with \"excerpt of: FILE\" or \"not run: REASON\":\n%s", block.text)
				}
			}
		})
	}
}

// checkExcerpt requires the lines of the excerpt to follow each other in the file, whatever their spacing.
func checkExcerpt(t *testing.T, excerpt, file string) {
	t.Helper()
	content, err := fs.ReadFile(repository, file)
	if err != nil {
		t.Error(err)
		return
	}
	rest := "\n" + squeeze(string(content))
	for part := range strings.SplitSeq(squeeze(excerpt), "// …\n") {
		_, after, found := strings.Cut(rest, "\n"+part)
		if !found {
			t.Errorf("%s does not have these lines of the excerpt:\n%s", file, part)
			return
		}
		rest = "\n" + after
	}
}

// squeeze drops indentation and blank lines, and leaves one space between words.
func squeeze(text string) string {
	var squeezed strings.Builder
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			squeezed.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return squeezed.String()
}

func TestDocsLinksResolve(t *testing.T) {
	t.Parallel()
	pages := readAllPages(t)
	for name, page := range pages {
		for _, link := range page.links {
			parsed, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			if parsed.IsAbs() {
				continue
			}
			target := name
			if parsed.Path != "" {
				target = filepath.Join(filepath.Dir(name), parsed.Path)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, link)
			} else if parsed.Fragment != "" && !slices.Contains(pages[target].anchors, parsed.Fragment) {
				t.Errorf("%s links to %s, but %s has no such heading", name, link, target)
			}
		}
	}
}

// TestDocsPathsExist checks each word in code spans and shell blocks that begins with one of the repository's
// top-level folders. An element in capitals, as in internal/controllers/NAME, stands for any name.
func TestDocsPathsExist(t *testing.T) {
	t.Parallel()
	entries, err := os.ReadDir("..")
	if err != nil {
		t.Fatal(err)
	}
	var folders []string
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, regexp.QuoteMeta(entry.Name()))
		}
	}
	path := regexp.MustCompile(`(?:^|[\s(])(?:\./)?((?:` + strings.Join(folders, "|") + `)/[\w./*-]*)`)
	placeholder := regexp.MustCompile(`\b[A-Z]{2,}\b`)
	for name, page := range readAllPages(t) {
		code := page.codeSpans
		for _, block := range page.blocks {
			if block.language == "sh" {
				code = append(code, block.text)
			}
		}
		for _, match := range path.FindAllStringSubmatch(strings.Join(code, "\n"), -1) {
			pattern := placeholder.ReplaceAllString(strings.TrimRight(match[1], "./"), "*")
			if found, _ := fs.Glob(repository, pattern); len(found) == 0 {
				t.Errorf("%s names %s, which does not exist", name, match[1])
			}
		}
	}
}
