package extension

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"

	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// A Document is the OpenAPI description of one group version. Making one is cheap, and building it is not.
type Document struct {
	// Hash changes when the content does.
	Hash string
	// Remote is the aggregated server that has the document. If it is nil, V3 builds it.
	Remote http.Handler

	version     string
	definitions []*definition
}

// Documents describes the extensions' group versions.
func (a *API) Documents() map[schema.GroupVersion]Document {
	documents := map[schema.GroupVersion]Document{}
	for gv, definitions := range customVersions(a.allDefinitions()) {
		var servingKeys []byte
		for _, d := range definitions {
			servingKeys = append(servingKeys, d.servingKey()...)
		}
		documents[gv] = Document{
			Hash: fmt.Sprintf("%X", sha256.Sum256(servingKeys)), version: gv.Version, definitions: definitions,
		}
	}
	for _, r := range a.allRemotes() {
		delete(documents, r.version)
		if probeResult := r.probeResult.Load(); probeResult != nil && probeResult.hasDocument {
			documents[r.version] = Document{Hash: probeResult.documentHash, Remote: r}
		}
	}
	maps.DeleteFunc(documents, func(gv schema.GroupVersion, _ Document) bool { return a.isBuiltIn(gv) })
	return documents
}

// V3 builds the document.
func (d Document) V3() (*spec3.OpenAPI, error) {
	var parts []*spec3.OpenAPI
	for _, crd := range d.definitions {
		part, err := builder.BuildOpenAPIV3(crd.CustomResourceDefinition,
			d.version, builder.Options{IncludeSelectableFields: true})
		if err != nil {
			return nil, fmt.Errorf("describing %s: %w", crd.Name, err)
		}
		parts = append(parts, part)
	}
	return builder.MergeSpecsV3(parts...)
}

// MergeV2 returns base with the custom resources of the documents added.
func MergeV2(base *spec.Swagger, documents map[schema.GroupVersion]Document) (*spec.Swagger, error) {
	var parts []*spec.Swagger
	for _, d := range documents {
		for _, crd := range d.definitions {
			part, err := builder.BuildOpenAPIV2(crd.CustomResourceDefinition,
				d.version, builder.Options{V2: true, IncludeSelectableFields: true})
			if err != nil {
				return nil, fmt.Errorf("describing %s: %w", crd.Name, err)
			}
			part.Definitions = handler.PruneDefaults(part.Definitions)
			parts = append(parts, part)
		}
	}
	return builder.MergeSpecs(base, parts...)
}
