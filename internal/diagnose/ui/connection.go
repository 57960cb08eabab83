package ui

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

const (
	// probeEvery is how often the server is asked for a sign of life. A watch gives none: it is as quiet when its
	// server is frozen as when nothing changes.
	probeEvery = time.Second
	// probeTimeout is how long a probe may take before its connection is given up.
	probeTimeout = 10 * time.Second
)

// A connection is the use of one address with one set of credentials, from its first probe until one fails.
type connection struct {
	*explain.Explainer
	config *rest.Config
	// open ends when the connection is given up, and with it the requests that still wait for the server.
	open   context.Context
	giveUp context.CancelFunc
}

// probe reads one object, so that the server must reach its storage too. A refusal is an answer as well.
func (c *connection) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := c.Get(ctx, reader.Collection{Resource: kinds.Namespaces.Resource, MetadataOnly: true}, metav1.NamespaceDefault)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// breaksConnection reports whether a probe's error calls for a new connection. A server that is merely overloaded would
// only suffer more from new lists.
func breaksConnection(err error) bool {
	var status apierrors.APIStatus
	return err != nil && (!errors.As(err, &status) || apierrors.IsUnauthorized(err))
}

// stayConnected keeps the mirror current until the context ends. Only it replaces s.connection.
func (s *Site) stayConnected(ctx context.Context) {
	for ticks := time.Tick(probeEvery); ; {
		if c := s.connection.Load(); c.open.Err() == nil {
			s.follow(ctx, c)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		s.reconnect()
	}
}

// follow watches through a connection until that breaks. It returns once all its watches have ended, so those of two
// connections never write to the mirror at once.
func (s *Site) follow(ctx context.Context, c *connection) {
	var watching sync.WaitGroup
	defer watching.Wait()
	defer c.giveUp()
	startWatches := sync.OnceFunc(func() {
		for _, resource := range mirrored {
			watching.Go(func() { s.mirror.follow(c.open, c.Client, resource) })
		}
	})
	for ticks := time.Tick(probeEvery); ; {
		err := c.probe(ctx)
		s.mirror.probed(err)
		if breaksConnection(err) {
			return
		} else if err == nil {
			startWatches()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// reconnect replaces the connection by one with the present address and credentials. While those cannot be read, as
// when a stopped server has removed its kubeconfig, it tries the last ones again.
func (s *Site) reconnect() {
	config := s.connection.Load().config
	if s.reload != nil {
		if reloaded, err := s.reload(); err == nil {
			config = reloaded
		}
	}
	if err := s.connect(config); err != nil {
		s.mirror.probed(err)
	}
}

func (s *Site) connect(config *rest.Config) error {
	explainer, err := explain.New(config)
	if err != nil {
		return err
	}
	explainer.Cached = s.mirror.cached
	open, giveUp := context.WithCancel(context.Background())
	s.connection.Store(&connection{Explainer: explainer, config: config, open: open, giveUp: giveUp})
	return nil
}
