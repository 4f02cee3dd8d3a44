package conf

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

var placeholder = regexp.MustCompile(`\{[^{}/]+\}`)

// mayOpen checks that a clean path is listed, and that no link leads from it, or
// from what its pattern matches, to a place that is not.
func (d *Document) mayOpen(at, path, pattern string) bool {
	const hint = "list the file or its folder under admin.allow.paths in the node's file, and reload"
	if d.Allowance.Unknown {
		return true
	}
	// By the name first, so that a refusal tells nothing of what exists elsewhere.
	if !slices.ContainsFunc(d.Allowance.Paths, func(root Path) bool { return inside(path, string(root)) }) {
		d.Reject(CodeNotAllowed, at, "the node does not let this definition use the path "+path, hint)
		return false
	}
	if !d.leadsInside(path) || d.leadsOut(pattern) {
		d.Reject(CodeNotAllowed, at, "a symbolic link leads from "+path+" to a place that the node does not let this definition use", hint)
		return false
	}
	return true
}

func (d *Document) leadsInside(path string) bool {
	// A link that is itself listed, such as a device's, may dangle for now.
	target, known := followLinks(path)
	return known && slices.ContainsFunc(d.Allowance.Paths, func(root Path) bool {
		listed, _ := followLinks(string(root))
		return inside(target, listed)
	}) || slices.Contains(d.Allowance.Paths, Path(path))
}

// leadsOut reports whether a link that the pattern passes through, or one in a
// folder which it matches, leads to a place that is not listed. A link that does
// not is followed, since more may lie behind it.
func (d *Document) leadsOut(pattern string) (out bool) {
	followed := map[string]bool{}
	var visit fs.WalkDirFunc
	visit = func(path string, entry fs.DirEntry, err error) error {
		// What cannot be listed cannot be matched either.
		if err == nil && !out && entry.Type()&fs.ModeSymlink != 0 {
			target, _ := followLinks(path)
			if out = !d.leadsInside(path); !out && !followed[target] {
				followed[target] = true
				_ = filepath.WalkDir(target+"/", visit)
			}
		}
		return nil
	}
	for prefix := pattern; prefix == pattern || strings.ContainsAny(prefix, "*?["); prefix = filepath.Dir(prefix) {
		matches, _ := doublestar.FilepathGlob(prefix, doublestar.WithNoFollow())
		for _, match := range append(matches, prefix) {
			info, err := os.Lstat(match)
			if _ = visit(match, fs.FileInfoToDirEntry(info), err); prefix == pattern && !out {
				_ = filepath.WalkDir(match+"/", visit)
			}
		}
	}
	return out
}

// followLinks gives where a path leads, of which the end need not exist.
// known is false if a link on the way dangles.
func followLinks(path string) (target string, known bool) {
	path = filepath.Clean(path)
	if _, err := os.Lstat(path); err != nil && path != "/" {
		folder, known := followLinks(filepath.Dir(path))
		return filepath.Join(folder, filepath.Base(path)), known
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target, true
	}
	return path, false
}

func inside(path, folder string) bool {
	rest, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rest)
}

// Overlaps reports whether one of two absolute paths is, or lies in, the other.
func (p Path) Overlaps(other string) bool {
	a, _ := followLinks(string(p))
	b, _ := followLinks(other)
	return inside(a, b) || inside(b, a) || inside(other, string(p))
}
