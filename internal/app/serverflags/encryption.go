package serverflags

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"

	"github.com/setpoint/setpoint/internal/storage/store"
)

func readEncryptionConfig(ctx context.Context, path string) (*store.Encryption, error) {
	if path == "" {
		return nil, nil
	}
	if err := checkEncryptionConfig(path); err != nil {
		return nil, err
	}
	config, err := encryptionconfig.LoadEncryptionConfig(ctx, path, false, "setpoint")
	if err != nil {
		return nil, err
	}
	return &store.Encryption{
		Transformers: encryptionconfig.StaticTransformers(config.Transformers),
		Rules:        slices.Collect(maps.Keys(config.Transformers)),
	}, nil
}

// checkEncryptionConfig finds the faults of the file before the library does, whose errors would quote the keys.
func checkEncryptionConfig(path string) error {
	config, err := readConfig[*apiserverapi.EncryptionConfiguration](path)
	if err != nil {
		return err
	}
	faults := validation.ValidateEncryptionConfiguration(config, false)
	for _, fault := range faults {
		if _, hasKeys := fault.BadValue.(apiserverapi.ProviderConfiguration); hasKeys {
			fault.BadValue = field.OmitValueType{}
		}
	}
	return faults.ToAggregate()
}
