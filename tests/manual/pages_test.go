// Package manual holds the README and the docs to the product: their examples
// validate, their commands run, and their links lead somewhere.
//
// No example is passed over in silence. One that cannot be tried is listed in
// excused with the reason, and the tests count what they did with each.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// top is the top of the repository.
const top = "../.."

type page struct {
	// name is the path from the top.
	name   string
	blocks []block
	// prose is the text outside the blocks.
	prose string
}

// A block is fenced code.
type block struct {
	page, language, text string
	line                 int
}

func (b block) String() string { return fmt.Sprintf("%s:%d", b.page, b.line) }

// key names a block in a table, and outlasts edits around it.
func (b block) key() string {
	first, _, _ := strings.Cut(b.text, "\n")
	return b.page + ": " + strings.Join(strings.Fields(first), " ")
}

var fence = regexp.MustCompile("(?ms)^( *)```(\\w*)\n(.*?)^ *```$")

func readPage(t *testing.T, name string) page {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(top, name))
	rig.Must(t, err)
	text := string(content)
	p := page{name: name, prose: fence.ReplaceAllString(text, "")}
	for _, m := range fence.FindAllStringSubmatchIndex(text, -1) {
		body := strings.ReplaceAll("\n"+text[m[6]:m[7]], "\n"+text[m[2]:m[3]], "\n")[1:]
		p.blocks = append(p.blocks, block{name, text[m[4]:m[5]], body, strings.Count(text[:m[0]], "\n") + 1})
	}
	if strings.Contains(p.prose, "```") {
		t.Errorf("%s has a fence that is not understood", name)
	}
	return p
}

func readPages(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		paths, _ := filepath.Glob(filepath.Join(top, pattern))
		if len(paths) == 0 {
			t.Fatalf("no page matches %s", pattern)
		}
		for _, path := range paths {
			pages = append(pages, readPage(t, strings.TrimPrefix(path, top+"/")))
		}
	}
	return pages
}

// anchors gives the page's headings as GitHub names them.
func (p page) anchors() (names []string) {
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(p.prose, -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhereAndEveryPageHasOne(t *testing.T) {
	pages, anchors, linked := readPages(t), map[string][]string{}, map[string]bool{"README.md": true}
	for _, p := range pages {
		anchors[p.name] = p.anchors()
	}
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, p := range pages {
		for _, m := range link.FindAllStringSubmatch(p.prose, -1) {
			target := p.name
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(p.name), m[1])
				linked[target] = true
			}
			if _, err := os.Stat(filepath.Join(top, target)); err != nil || m[2] != "" && !slices.Contains(anchors[target], m[2]) {
				t.Errorf("%s: the link %s leads nowhere", p.name, m[0][1:])
			}
		}
	}
	for _, p := range pages {
		if !linked[p.name] {
			t.Errorf("no page links to %s", p.name)
		}
	}
}

func TestTheTestsThatPagesCiteExist(t *testing.T) {
	declared := string(rig.Output(t, "grep", "-rhoE", "--include=*_test.go", "--exclude-dir=bin", `^func Test\w+\(`, top))
	for _, p := range readPages(t) {
		for _, m := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(p.prose, -1) {
			if !strings.Contains(declared, "func "+m[1]+"(") {
				t.Errorf("%s cites %s, which does not exist", p.name, m[1])
			}
		}
	}
}

func TestContributingQuotesTheExampleSink(t *testing.T) {
	source, err := os.ReadFile(top + "/connectors/example/example.go")
	rig.Must(t, err)
	quotes := 0
	for _, b := range readPage(t, "CONTRIBUTING.md").blocks {
		if b.language == "go" {
			if quotes++; !strings.Contains(string(source), b.text) {
				t.Errorf("%v is not in connectors/example", b)
			}
		}
	}
	if quotes == 0 {
		t.Error("the page quotes nothing")
	}
}
