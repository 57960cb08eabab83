package extension

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/aggregator"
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
	swagger     []byte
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

// SwaggerParts describes the extensions for /openapi/v2. Unlike with Documents, an aggregated server's part is fetched
// beforehand, since all parts make one document.
func (a *API) SwaggerParts() map[schema.GroupVersion]Document {
	parts := a.Documents()
	for _, r := range a.allRemotes() {
		delete(parts, r.version)
		if last := r.probeResult.Load(); last != nil && last.swagger != nil {
			parts[r.version] = Document{Hash: last.swaggerHash, swagger: last.swagger}
		}
	}
	return parts
}

// MergeV2 returns base with the SwaggerParts added. It leaves out that of an aggregated server if it makes no sense.
func MergeV2(base *spec.Swagger, documents map[schema.GroupVersion]Document) (*spec.Swagger, error) {
	merged, err := mergeCustomV2(base, documents)
	if err != nil {
		return nil, err
	}
	byName := func(a, b schema.GroupVersion) int { return strings.Compare(a.String(), b.String()) }
	for _, gv := range slices.SortedFunc(maps.Keys(documents), byName) {
		var remote spec.Swagger
		if json.Unmarshal(documents[gv].swagger, &remote) != nil || remote.Paths == nil {
			continue
		}
		// A server may describe only its own group version. A definition whose name is taken gets another.
		own := aggregator.FilterSpecByPathsWithoutSideEffects(&remote, []string{"/apis/" + gv.String() + "/"})
		own.Definitions = handler.PruneDefaults(own.Definitions)
		if err := aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(merged, own); err != nil {
			return nil, fmt.Errorf("describing %s: %w", gv, err)
		}
	}
	return merged, nil
}

// mergeCustomV2 returns a copy of base, whose maps are its own, with the custom resources added.
func mergeCustomV2(base *spec.Swagger, documents map[schema.GroupVersion]Document) (*spec.Swagger, error) {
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
