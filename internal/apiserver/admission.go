package apiserver

import (
	upstream "k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/limits"
)

// AdmissionConfig switches admission plugins by upstream's names.
type AdmissionConfig = admission.Config

func (s *Server) setUpAdmission() error {
	anyKind, err := dynamic.NewForConfig(s.loopback)
	if err != nil {
		return err
	}
	chain, err := admission.New(s.config.Admission, &admission.Env{
		Features: s.config.Features,
		Cache:    s.env.Cache, Authorizer: s.env.Authorizer, Client: s.env.Client, Dynamic: anyKind, Models: s.models,
		WebhookClients: s.webhookClients, Services: s.admissionServices(),
		StandIn: serviceResolver{s.storage, s.config.Nodes}.standInAllowed,
	})
	if err != nil {
		return err
	}
	s.admission = upstream.NewChainHandler(
		s.unknown, extension.CELVersion{Features: s.config.Features}, chain, limits.Admission(s.storage))
	s.storage.permitCreate = chain.PermitCreate
	return nil
}
