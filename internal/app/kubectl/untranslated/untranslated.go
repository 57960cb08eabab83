// Package untranslated keeps kubectl from unpacking its translations when another command is run. That
// happens as its packages are initialised, and would be a tenth of the time that a cluster takes to start.
//
// Packages are initialised in the order of their paths, as far as imports allow, so this one comes in time.
package untranslated

import (
	"os"
	"slices"

	"k8s.io/kubectl/pkg/util/i18n"
)

func init() {
	if !slices.Contains(os.Args[1:], "kubectl") {
		_ = i18n.SetLoadTranslationsFunc(func() error { return nil }) // it fails only if they are loaded already
	}
}
