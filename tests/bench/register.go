package main

// scenario is a table of its own, for what is no rate of a path.
type scenario struct {
	name  string
	table func(*bench) table
}

// registered holds the scenarios that print a table of their own.
var registered []scenario

// register adds a scenario from the file that defines it:
//
//	var _ = register("idle", (*bench).idle)
//
// Size its load as a share of bench.events, so that a row takes about a second.
func register(name string, table func(*bench) table) bool {
	registered = append(registered, scenario{name, table})
	return true
}
