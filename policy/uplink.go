package policy

// Uplink holds the keys under node.uplink.
type Uplink struct {
	Metered bool `key:"metered" doc:"Whether bytes cost money."`
}

// LinkUse holds the keys that say how a sink shares the uplink.
type LinkUse struct{}

func (*LinkUse) setDefaults() {}
