package registry

import (
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors/conf"
)

// The codes of the problems that package conf does not find by itself.
const (
	CodeUnreadable    conf.Code = "config.unreadable"
	CodeVersion       conf.Code = "config.version"
	CodeInvalidID     conf.Code = "config.invalid_id"
	CodeDuplicateID   conf.Code = "config.duplicate_id"
	CodeUnknownKind   conf.Code = "config.unknown_kind"
	CodeUnknownStream conf.Code = "config.unknown_stream"
	CodeUnknownID     conf.Code = "config.unknown_id"
	CodeCycle         conf.Code = "config.cycle"
	CodeUnreadStream  conf.Code = "config.unread_stream"
	CodeConflict      conf.Code = "config.conflict"
	CodeDeliveryMode  conf.Code = "config.delivery_mode"
	CodeInUse         conf.Code = "config.in_use"
	CodeOverride      conf.Code = "config.override"
)

// Problem is one thing wrong with a node's file.
type Problem = conf.Problem

// Problems is the error of a file that cannot be used: all that is wrong with
// it, warnings included, in the file's order.
type Problems []Problem

// Error gives every problem, with an empty line between them.
func (p Problems) Error() string {
	texts := make([]string, len(p))
	for i, problem := range p {
		texts[i] = problem.String()
	}
	return strings.Join(texts, "\n\n")
}

// Fatal reports whether one is an error.
func (p Problems) Fatal() bool {
	return slices.ContainsFunc(p, func(problem Problem) bool { return problem.Severity == conf.Error })
}

// Nearest gives the name among others that name is likely a slip for, or "".
func Nearest(name string, among []string) string { return conf.Nearest(name, among) }
