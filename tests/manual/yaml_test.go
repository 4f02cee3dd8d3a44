package manual

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outfall/outfall/cmd/outfall/kinds"
	"github.com/outfall/outfall/registry"
)

// What a part of a file cannot know, since the rest is not shown.
var ofTheWhole = []string{"config.unknown_stream", "config.unread_stream", "config.unknown_id"}

// complete makes a node's file of a block, and gives the codes of the problems
// that only come from what the block leaves out.
func complete(b block) (file string, allowed []string) {
	has := func(key string) bool { return regexp.MustCompile(`(?m)^` + key + `:`).MatchString(file) }
	file = b.text
	if !has(`(version|node|admin|fleet|uplink|streams|sources|tasks|pipelines|sinks)`) {
		section, kind, _ := strings.Cut(cmp.Or(keysOf[b.key()], strings.TrimSuffix(strings.TrimPrefix(b.page, "docs/"), ".md")), "/")
		indent, config := "\n  ", ""
		if !has("config") {
			indent, config = "\n    ", "\n  config:"
		}
		file = fmt.Sprintf("%s:\n- id: example\n  kind: %s%s%s\n", section, kind, config, strings.ReplaceAll("\n"+b.text, "\n", indent))
		allowed = []string{"config.missing_key"}
	}
	if has("sources") && has("sinks") {
		return file, nil
	}
	if !has("sources") {
		file += "sources: [{id: unshown, kind: stdin}]\n"
	}
	if !has("sinks") {
		file += "sinks: [{id: unshown, kind: memory}]\n"
	}
	return file, append(allowed, ofTheWhole...)
}

func faults(b block) (found []error) {
	file, allowed := complete(b)
	_, err := registry.Parse(b.String(), []byte(file), registry.Options{Kinds: kinds.All(), AllowUnresolved: true})
	problems, ok := errors.AsType[registry.Problems](err)
	if err != nil && !ok {
		return []error{err}
	}
	for _, p := range problems {
		if p.Severity == "error" && !slices.Contains(allowed, string(p.Code)) {
			found = append(found, errors.New(p.String()))
		}
	}
	return found
}

func TestYAMLExamplesAreValid(t *testing.T) {
	valid, left := 0, 0
	for _, p := range readPages(t) {
		for _, b := range p.blocks {
			if b.language != "yaml" {
				continue
			}
			if reason := excused[b.key()]; reason != "" {
				t.Logf("%v is not validated: %s", b, reason)
				left++
			} else if err := errors.Join(faults(b)...); err != nil {
				t.Errorf("%v\nIf it is no part of a node's file, list %q in excused_test.go.", err, b.key())
			} else {
				valid++
			}
		}
	}
	if t.Logf("%d examples are valid, and %d excused", valid, left); valid < 50 {
		t.Error("too few examples were found")
	}
}

func TestAWrongExampleIsFound(t *testing.T) {
	for _, text := range []string{
		"sinks: [{id: a, kind: file}]\n", "rotation: {size: many}\n", "config: {pth: x}\n",
		"tasks: [{id: a, sink_streams: [b], steps: [{filter: 1 +}]}]\n",
		"sources: [{id: a, kind: stdin}]\nsinks: [{id: a, stream: other}]\n",
	} {
		if faults(block{page: "docs/sinks/file.md", text: text}) == nil {
			t.Errorf("nothing is found in %s", text)
		}
	}
}
