package fleet

import (
	"fmt"
	"slices"
	"strings"
)

// Selector chooses the nodes that meet all its conditions, each KEY=VALUE or
// KEY!=VALUE. The empty one chooses every node.
type Selector []string

// ParseSelector reads conditions with commas between them.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	for condition := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(condition, "=")
		key, negated := strings.CutSuffix(key, "!")
		if key = strings.TrimSpace(key); !found || key == "" || strings.HasPrefix(value, "=") {
			return nil, fmt.Errorf("%q is not KEY=VALUE or KEY!=VALUE", condition)
		}
		if negated {
			key += "!"
		}
		s = append(s, key+"="+strings.TrimSpace(value))
	}
	slices.Sort(s)
	return slices.Compact(s), nil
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
