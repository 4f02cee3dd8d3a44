package check

import (
	"context"
	"time"

	"github.com/outfall/outfall/connectors"
)

// One checks a connector from inside a node, which gives the env.
func One(ctx context.Context, checker connectors.Checker, env connectors.Env, timeout time.Duration) connectors.Finding {
	return (&Options{Timeout: timeout}).try(ctx, checker, env)
}
