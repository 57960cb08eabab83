package apiserver

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/limits"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/base/pki"
)

type extensions struct {
	extended    *extension.API
	equivalents *equivalentResources
}

func (s *Server) setUpExtensions() error {
	if err := extension.MoveMisplaced(s.running, s.config.Store); err != nil {
		return err
	}
	config := extension.Config{
		Env: s.env, Loopback: s.loopback, Admission: s.admission, NotFound: http.HandlerFunc(s.writeNotFound),
		Services: serviceResolver{s.storage, s.config.Nodes}, WebhookServices: s.webhookServices(),
		WebhookClients: s.webhookClients, Dial: s.config.Dial, IsStoodIn: isStoodIn,
		FrontProxy: s.config.Identity.FrontProxy, ClientCAPEM: pki.EncodeCertificates(s.config.Identity.ClientCAs...),
		ConfigMaps:     s.routes["v1/configmaps"].(*registry.Storage[*corev1.ConfigMap]),
		RequestTimeout: requestTimeout, MinWatchTimeout: minWatchTimeout,
		MaxRequestBytes: limits.MaxRequestBytes, Log: s.config.Log,
	}
	if s.config.StandIns != nil {
		config.StandIns = s.config.StandIns(s.storage)
	}
	config.StandIns = append(config.StandIns, s.traceAPI())
	for _, g := range s.groups {
		config.BuiltIn = append(config.BuiltIn, g.version)
	}
	extended, groups, err := extension.New(config)
	if err != nil {
		return err
	}
	types := extension.LoadTypes()
	own := &builtIn{scheme: types.Scheme, codecs: types.Codecs, models: types.Models.AsOf(s.config.Features)}
	for _, g := range groups {
		served := s.serveGroup(g.Version, g.Routes)
		served.types = own
		s.groups = append(s.groups, served)
	}
	s.extensions = extensions{extended, s.newEquivalentResources()}
	s.env.Subscribe, s.env.Log = s.subscribeToChanges, s.config.Log
	s.env.OnStart(extended.Start)
	// Last, so that the built-in objects are as far as they can be before anything reacts to them.
	s.env.OnStart(func(context.Context) error {
		s.background.Go(func() { extended.Run(s.running) })
		s.background.Go(func() { s.env.Maintain(s.running) })
		return nil
	})
	return nil
}

func (s *Server) subscribeToChanges(resource schema.GroupResource, changed func(metav1.Object)) (stop func()) {
	return s.Stored(resource).Subscribe(changeSubscriber(changed))
}

// A changeSubscriber is an inprocess.Subscriber that only reports which objects change.
type changeSubscriber func(metav1.Object)

func (changeSubscriber) Reset([]runtime.Object, uint64) {}

func (f changeSubscriber) Put(obj runtime.Object, _ uint64) { f(obj.(metav1.Object)) }

func (f changeSubscriber) Remove(obj runtime.Object, _ uint64) { f(obj.(metav1.Object)) }
