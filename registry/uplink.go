package registry

// fitUplink applies node.uplink to a sink whose keys have been decoded.
func (l *loader) fitUplink(*Sink, string) {}
