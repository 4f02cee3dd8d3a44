// Package admin is the admin port: health checks and metrics for anyone who
// can reach it, and the API for holders of the token, on this host or over TLS.
// It also has the client that the commands use.
package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/core/console"
	"github.com/outfall/outfall/core/deliver"
	"github.com/outfall/outfall/core/metrics"
	"github.com/outfall/outfall/core/status"
	"github.com/outfall/outfall/registry"
	"github.com/outfall/outfall/streams"
)

const (
	maxConnections = 128
	rebindEvery    = 5 * time.Second
	closeGrace     = time.Second
)

// Node is what the admin port shows and operates.
type Node interface {
	Stats() status.Node
	Ready() error
	ReloadFile() (status.Reloaded, error)
	DeadLetters(sinkID string) (*deliver.DeadLetters, error)
	Replay(ctx context.Context, sinkID string) (status.Replayed, error)
	SetPaused(sinkID string, paused bool) (status.Held, error)
	Rewind(sinkID string, to Place, dryRun bool) (status.Rewound, error)
	Stream(id string) (*streams.Stream, error)
	Registry() (registry.Drafts, *registry.Store)
	Deploy(c registry.Condition, note string) (status.Deployed, error)
	Rollback(to uint64, origin, note string) (status.Deployed, error)
}

// NotFoundError says that a request names something that does not exist.
type NotFoundError string

func (e NotFoundError) Error() string { return string(e) }

// ArgumentError says that an argument of a request makes no sense.
type ArgumentError string

func (e ArgumentError) Error() string { return string(e) }

// Options says where a node's admin port is.
type Options struct {
	Address, DataDir string
	TLS              *conf.TLS
	// File is the path of the node's file, if it has one.
	File string
	Log  *slog.Logger
}

// Server is a running admin port.
type Server struct {
	record  *recorder
	http    *http.Server
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// Serve opens the admin port. If the address cannot be had it keeps trying,
// since capturing events matters more than showing them.
func Serve(o Options, node Node) *Server {
	log, record := o.Log, &recorder{dataDir: o.DataDir, file: o.File, log: o.Log}
	ctx, cancel := context.WithCancel(context.Background())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics.Handler(node.Stats))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := node.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	mux.Handle("/", console.Handler())
	mux.Handle("/api/", guard(newToken(o.DataDir, log), record.restore, api(node)))
	s := &Server{record: record, cancel: cancel, http: &http.Server{
		Handler: mux, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
	}}
	if !o.TLS.On() {
		s.serve(ctx, log, o.Address, nil)
		return s
	}
	// The commands need neither a certificate of their own nor a name that the
	// node's covers: they go to a port on loopback, which only the record names.
	s.serve(ctx, slog.New(slog.DiscardHandler), "127.0.0.1:0", nil)
	s.serve(ctx, log, o.Address, o.TLS)
	return s
}

// serve keeps one listener open. Without TLS it is the one that is recorded.
func (s *Server) serve(ctx context.Context, log *slog.Logger, address string, keys *conf.TLS) {
	record := func(address string) {
		if keys == nil {
			s.record.set(address)
		}
	}
	listen := func() (net.Listener, error) {
		config, err := keys.Server()
		if err != nil {
			return nil, err
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		record(listener.Addr().String())
		if listener = netutil.LimitListener(listener, maxConnections); config != nil {
			listener = tls.NewListener(listener, config)
		}
		return listener, nil
	}
	listener, err := listen()
	s.serving.Go(func() {
		for {
			if err == nil {
				log.Info("serving metrics and the API", "address", listener.Addr().String())
				err = s.http.Serve(listener)
				record("")
			}
			if errors.Is(err, http.ErrServerClosed) {
				return
			}
			log.Error("cannot open the admin port, and will try again; admin.listen sets another", "error", err)
			select {
			case <-ctx.Done():
				return
			case <-time.After(rebindEvery):
			}
			listener, err = listen()
		}
	})
}

// Close ends the requests that are under way, and closes the port.
func (s *Server) Close() {
	s.record.set("")
	s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // nothing more can be done for its clients
	}
	s.serving.Wait()
}
