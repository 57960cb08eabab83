// Package untranslated keeps kubectl from unpacking its translations when another command is run. kubectl does that
// while its packages are initialized, which would be a tenth of the time that a cluster takes to start.
//
// Go initializes packages in the order of their import paths, as far as their imports allow, so this one runs before
// kubectl's.
package untranslated

import (
	"os"
	"slices"

	"k8s.io/kubectl/pkg/util/i18n"
)

func init() {
	if !slices.Contains(os.Args[1:], "kubectl") {
		_ = i18n.SetLoadTranslationsFunc(func() error { return nil }) // This fails only if they are already loaded.
	}
}
