// Package prerelease has the definitions of the alpha and beta versions. They are apart from the others so that a
// server which serves none of them does not spend its start on them.
package prerelease

//go:generate go tool -modfile=../../../../tools/go.mod openapi-gen --output-dir . --output-pkg github.com/setpoint/setpoint/internal/apiserver/openapi/prerelease --output-file zz_generated.openapi.go --report-filename /dev/null k8s.io/api/admissionregistration/v1alpha1 k8s.io/api/admissionregistration/v1beta1 k8s.io/api/authentication/v1alpha1 k8s.io/api/authentication/v1beta1 k8s.io/api/certificates/v1alpha1 k8s.io/api/certificates/v1beta1 k8s.io/api/coordination/v1alpha2 k8s.io/api/coordination/v1beta1 k8s.io/api/flowcontrol/v1beta3 k8s.io/api/networking/v1beta1 k8s.io/api/resource/v1alpha3 k8s.io/api/resource/v1beta1 k8s.io/api/resource/v1beta2 k8s.io/api/storage/v1alpha1 k8s.io/api/storage/v1beta1 k8s.io/api/storagemigration/v1beta1
