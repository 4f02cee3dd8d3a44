package main

// scenario is a table of its own, for what is no rate of a path.
type scenario struct {
	name  string
	table func(*bench) table
	// long scenarios run only if they are named.
	long bool
}

// registered holds the scenarios that print a table of their own.
var registered []scenario

// register adds a scenario from the file that defines it:
//
//	var _ = register("idle", (*bench).idle)
//
// Size its load as a share of bench.events, so that a row takes about a second.
func register(name string, table func(*bench) table) bool { //nolint:unparam // The result lets a declaration call it.
	registered = append(registered, scenario{name, table, false})
	return true
}

// registerLong adds a scenario that takes minutes, and so runs only if it is named.
func registerLong(name string, table func(*bench) table) bool { //nolint:unparam // The result lets a declaration call it.
	registered = append(registered, scenario{name, table, true})
	return true
}
