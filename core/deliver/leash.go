package deliver

import "sync"

// leashSends is far below what any destination that deduplicates remembers.
const leashSends = 16

// leash keeps the lanes of a pinned sink from running so far ahead of a range that may
// be stored already that the destination forgets it. A nil leash holds nothing back.
type leash struct {
	mu sync.Mutex
	// tied has the consumer's count of sends at which each such range's job came here.
	tied map[*job]uint64
}

func (l *leash) tie(j *job) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, tied := l.tied[j]; !tied {
		l.tied[j] = j.sent.Load()
	}
}

func (l *leash) untie(j *job) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tied, j)
}

// holds reports whether a lane must cut no range now, for the sake of another's.
func (l *leash) holds(asking *lane) bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for j, since := range l.tied {
		if j.lane != asking && j.sent.Load()-since >= leashSends {
			return true
		}
	}
	return false
}
