package iceberg

import "github.com/outfall/outfall/connectors/conf"

// Borrows says that a signed request shows the catalog the store's access key id and session token.
func (c *Config) Borrows() conf.Borrowed {
	return conf.Borrowed{ShowsInherited: c.Catalog.SigV4 != nil}
}
