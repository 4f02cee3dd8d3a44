package fleet

import (
	"fmt"
	"slices"
	"strings"
)

// Selector chooses the nodes that meet all its conditions, each KEY=VALUE or
// KEY!=VALUE. The empty one chooses every node.
type Selector []string

// ParseSelector reads conditions with commas between them. It refuses what is
// more likely a slip than a value, since after != a slip chooses every node.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	for condition := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(condition, "=")
		key, negated := strings.CutSuffix(key, "!")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch {
		case !found || key == "" || strings.HasPrefix(value, "="):
			return nil, fmt.Errorf("%q is not KEY=VALUE or KEY!=VALUE", condition)
		case negated && strings.ContainsAny(value, `="'*|`):
			return nil, fmt.Errorf("in %q, != takes one plain value: no quotes or patterns, and a comma before the next condition", condition)
		case negated:
			key += "!"
		}
		s = append(s, key+"="+value)
	}
	slices.Sort(s)
	return slices.Compact(s), nil
}

// keys gives the labels that the conditions name.
func (s Selector) keys() (keys []string) {
	for _, condition := range s {
		key, _, _ := strings.Cut(condition, "=")
		keys = append(keys, strings.TrimSuffix(key, "!"))
	}
	return keys
}

// Matches takes a label that is missing for an empty one.
func (s Selector) Matches(labels map[string]string) bool {
	return !slices.ContainsFunc(s, func(condition string) bool {
		key, value, _ := strings.Cut(condition, "=")
		key, negated := strings.CutSuffix(key, "!")
		return (labels[key] == value) == negated
	})
}

// covers reports whether s is sure to match every node that other does.
func (s Selector) covers(other Selector) bool {
	return !slices.ContainsFunc(s, func(condition string) bool { return !slices.Contains(other, condition) })
}

func (s Selector) String() string {
	if len(s) == 0 {
		return "all nodes"
	}
	return strings.Join(s, ",")
}
