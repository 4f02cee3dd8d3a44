package main

import "github.com/spf13/cobra"

func (a *app) fleetCommand() *cobra.Command {
	return &cobra.Command{Use: "fleet", Short: "Change and watch many nodes", Example: "  outfall fleet status"}
}
