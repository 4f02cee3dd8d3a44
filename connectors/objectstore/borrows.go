package objectstore

import (
	"cmp"

	"github.com/outfall/outfall/connectors/conf"
)

// Borrows names the SDK's own credentials and files, and the host that no endpoint stands for.
func (c *Config) Borrows() (b conf.Borrowed) {
	if !c.AccessKeyID.IsSet() || c.Profile != "" || c.MetadataService {
		b.Secret = conf.AmbientAWS
	}
	if !c.Endpoint.IsSet() {
		if b.Host = "s3." + cmp.Or(c.Region, "us-east-1") + ".amazonaws.com"; !c.ForcePathStyle {
			b.Host = c.Bucket + "." + b.Host
		}
	}
	return b
}
