package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// Overview describes a fleet.
type Overview struct {
	// Time is the server's, like every time here.
	Time     time.Time  `json:"time"`
	Released []Revision `json:"released"`
	// Rollout is the latest, unless that was released.
	Rollout *Rollout `json:"rollout,omitempty"`
	Nodes   []Member `json:"nodes"`
}

// Member describes a node as of its last contact.
type Member struct {
	ID     string            `json:"id"`
	Labels map[string]string `json:"labels,omitempty"`
	Build  string            `json:"version,omitempty"`
	// Revision is what it runs, and Wanted what it should; 0 is none of the fleet's.
	Revision uint64 `json:"revision"`
	Wanted   uint64 `json:"wanted"`
	State    State  `json:"state"`
	// About is the revision that State and Reason speak of.
	About  uint64 `json:"about,omitempty"`
	Reason string `json:"reason,omitempty"`
	Load
	LastContact time.Time `json:"last_contact"`
	// Rival is the host of another node that wants this id, and is refused.
	Rival string `json:"rival,omitempty"`
}

// Overview describes the nodes that match, in the order of their ids.
func (o *Operator) Overview(ctx context.Context, selector Selector) (*Overview, error) {
	var p *plan
	var now time.Time
	err := o.insist(ctx, func() (err error) {
		if err = o.hear(ctx, 0); err == nil {
			p, err = o.bucket.livePlan(ctx)
		}
		if err == nil {
			now, err = o.bucket.now(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	view := &Overview{Time: now, Released: append([]Revision{}, p.Released...), Rollout: p.Rollout, Nodes: []Member{}}
	for _, name := range slices.Sorted(maps.Keys(o.nodes)) {
		s := o.nodes[name]
		if !selector.Matches(s.Labels) {
			continue
		}
		wanted := cmp.Or(p.wanted(s.ID, s.Labels), new(Revision))
		m := Member{
			ID: s.ID, Labels: s.Labels, Build: s.Build, Revision: s.Runs.Number, Wanted: wanted.Number,
			State: s.State, About: s.About.Number, Reason: s.Reason, Load: s.Load, LastContact: s.written,
		}
		switch {
		case s.State != Unreadable && !s.online(now):
			m.State = Offline
		case s.State == Running && wanted.ID != "" && wanted.ID != s.Runs.ID:
			m.State = Behind
		}
		if r, ok := o.rivals[name]; ok && now.Sub(r.written) <= silentAfter(r.BeatMS) {
			m.Rival = cmp.Or(r.Host, "unknown")
		}
		view.Nodes = append(view.Nodes, m)
	}
	return view, nil
}
