package stdio

import "github.com/outfall/outfall/connectors/conf"

// Borrows names standard input, which may be any file of the machine.
func (*SourceConfig) Borrows() conf.Borrowed { return conf.Borrowed{Path: "/dev/stdin"} }
