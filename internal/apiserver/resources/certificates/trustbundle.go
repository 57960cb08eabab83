package certificates

import (
	"cmp"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type trustBundle = certificatesv1.ClusterTrustBundle

const maxTrustBundleBytes = 1 << 20

var trustBundles = &registry.Kind[*trustBundle]{
	Resource:           "clustertrustbundles",
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	ValidName:          func(string, bool) []string { return nil }, // it depends on the signer, so Validate checks it
	Validate:           check.Rules(validateTrustBundle),
	ValidateUpdate: check.UpdateRules(func(at check.Field, b, old *trustBundle) {
		check.Immutable(at.Child("spec", "signerName"), b.Spec.SignerName, old.Spec.SignerName)
	}),
	Fields: map[string]func(*trustBundle) string{
		"spec.signerName": func(b *trustBundle) string { return b.Spec.SignerName },
	},
	Columns: []registry.Column[*trustBundle]{
		registry.Text("SignerName", "The signer whose certificates it verifies.", func(b *trustBundle) string {
			return cmp.Or(b.Spec.SignerName, "<none>")
		}),
	},
}

func validateTrustBundle(at check.Field, b *trustBundle) {
	prefix := ""
	if signer := b.Spec.SignerName; signer != "" {
		at.Child("spec", "signerName").SignerName(signer)
		prefix = strings.ReplaceAll(signer, "/", ":") + ":"
	}
	rest, prefixed := strings.CutPrefix(b.Name, prefix)
	if at := at.Child("metadata", "name"); at.Must(prefixed, b.Name, "must begin with "+prefix+" for this signer") {
		at.Is(rest, check.DNSSubdomain)
	}
	at, anchors := at.Child("spec", "trustBundle"), b.Spec.TrustBundle
	if !at.Passes(func() { at.MaxBytes(len(anchors), maxTrustBundleBytes) }) {
		return
	}
	if err := verifyAnchors(anchors); err != nil {
		at.Invalid(field.OmitValueType{}, err.Error()) // it may hold a key, pasted by mistake
	}
}

func verifyAnchors(encoded string) error {
	anchors, err := parseChain([]byte(encoded))
	seen := map[string]bool{}
	for i, anchor := range anchors {
		switch {
		case !anchor.IsCA || !anchor.BasicConstraintsValid:
			return fmt.Errorf("certificate %d is not that of a certificate authority", i)
		case seen[string(anchor.Raw)]:
			return fmt.Errorf("certificate %d repeats an earlier one", i)
		}
		seen[string(anchor.Raw)] = true
	}
	return err
}
