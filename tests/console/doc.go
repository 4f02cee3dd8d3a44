// Package console tests the web console in Chromium, against the built daemon.
// It is a module of its own, so that the daemon's does not require chromedp.
package console
