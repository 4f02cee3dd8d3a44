// Package console serves the web console.
package console

import "net/http"

// Handler serves the console's files, at / and beneath.
func Handler() http.Handler { return http.NotFoundHandler() }
