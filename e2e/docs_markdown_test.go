//go:build unix

package e2e

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"
)

var repository = os.DirFS("..")

// ctrlC is the one marker that stands alone, and not before a code block.
const ctrlC = "Ctrl-C"

// A markdownPage holds the parts of a Markdown file that the tests check.
type markdownPage struct {
	blocks    []codeBlock
	codeSpans []string
	links     []string // the destinations of links and images
	anchors   []string // those that GitHub gives the headings
}

// A codeBlock is a block of code, with the text of the HTML comment before it as its marker.
type codeBlock struct{ marker, language, text string }

var (
	htmlComment = regexp.MustCompile(`^<!-- (.*) -->\s*$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func readPage(t *testing.T, name string) (page markdownPage) {
	t.Helper()
	source, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	parser := blackfriday.New(blackfriday.WithExtensions(blackfriday.FencedCode | blackfriday.Tables))
	parser.Parse(source).Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		switch {
		case !entering:
		case node.Type == blackfriday.CodeBlock:
			page.blocks = append(page.blocks, codeBlock{markerIn(node.Prev), string(node.Info), string(node.Literal)})
		case markerIn(node) == ctrlC:
			page.blocks = append(page.blocks, codeBlock{marker: ctrlC})
		case node.Type == blackfriday.Code:
			page.codeSpans = append(page.codeSpans, string(node.Literal))
		case node.Type == blackfriday.Link || node.Type == blackfriday.Image:
			page.links = append(page.links, string(node.Destination))
		case node.Type == blackfriday.Heading:
			page.anchors = append(page.anchors, anchorOf(node))
		}
		return blackfriday.GoToNext
	})
	return page
}

// markerIn returns the text of a node that is an HTML comment, and otherwise "".
func markerIn(node *blackfriday.Node) string {
	if node == nil || node.Type != blackfriday.HTMLBlock {
		return ""
	}
	if match := htmlComment.FindSubmatch(node.Literal); match != nil {
		return string(match[1])
	}
	return ""
}

func anchorOf(heading *blackfriday.Node) string {
	var title strings.Builder
	heading.Walk(func(node *blackfriday.Node, _ bool) blackfriday.WalkStatus {
		title.Write(node.Literal)
		return blackfriday.GoToNext
	})
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title.String()), ""), " ", "-")
}

// readAllPages returns the Markdown files outside hidden folders, by their paths in the repository.
func readAllPages(t *testing.T) map[string]markdownPage {
	t.Helper()
	pages := map[string]markdownPage{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(name, ".md"):
			pages[name] = readPage(t, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}
