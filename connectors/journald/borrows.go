package journald

import "github.com/outfall/outfall/connectors/conf"

// Borrows names the system's journal, unless directory names another.
func (c *Config) Borrows() conf.Borrowed {
	if c.Directory != "" {
		return conf.Borrowed{}
	}
	return conf.Borrowed{Path: "/var/log/journal"}
}
