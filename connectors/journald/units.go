package journald

import (
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// patterns chooses entries as journalctl --unit does. That expands a pattern once,
// against the units that the journal has then, and so would miss any that came later.
type patterns []string

// patternsOf gives nil if all units are plain names, which journalctl finds faster.
func patternsOf(units []string) (p patterns) {
	isPattern := func(unit string) bool { return strings.ContainsAny(unit, "*?[") }
	if !slices.ContainsFunc(units, isPattern) {
		return nil
	}
	types := strings.Fields(".service .socket .target .device .mount .automount .swap .timer .path .slice .scope")
	for _, unit := range units {
		if !isPattern(unit) && !slices.Contains(types, path.Ext(unit)) {
			unit += ".service"
		}
		// In a unit's name a backslash stands for itself.
		p = append(p, strings.NewReplacer(`\`, `\\`, "[!", "[^").Replace(unit))
	}
	return p
}

// take reports whether an entry, or the first piece of one, is by or about one of the units.
func (p patterns) take(entry []byte, piece bool) bool {
	get := func(name string) string { return gjson.GetBytes(entry, name).Str }
	names := func(unit string) bool {
		return unit != "" && slices.ContainsFunc(p, func(pattern string) bool {
			matched, _ := path.Match(pattern, unit) // a malformed one matches nothing
			return matched
		})
	}
	unit := get("_SYSTEMD_UNIT")
	// A piece may end before the field, and is then kept rather than lost.
	return piece && unit == "" || names(unit) || names(get("_SYSTEMD_SLICE")) ||
		names(get("UNIT")) && get("_PID") == "1" ||
		(names(get("OBJECT_SYSTEMD_UNIT")) || names(get("COREDUMP_UNIT"))) && get("_UID") == "0"
}
