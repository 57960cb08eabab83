package main

import (
	"context"
	"fmt"
	"path"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// rules default and validate Apps.
type rules struct{}

func (rules) Default(_ context.Context, app *App) error {
	if app.Spec.Replicas == nil {
		app.Spec.Replicas = new(int32(2))
	}
	return nil
}

func (rules) ValidateCreate(_ context.Context, app *App) (admission.Warnings, error) {
	if _, tag, _ := strings.Cut(path.Base(app.Spec.Image), ":"); tag == "" || tag == "latest" {
		return nil, fmt.Errorf("the image %q must name a version", app.Spec.Image)
	}
	return nil, nil
}

func (r rules) ValidateUpdate(ctx context.Context, _, app *App) (admission.Warnings, error) {
	return r.ValidateCreate(ctx, app)
}

func (rules) ValidateDelete(context.Context, *App) (admission.Warnings, error) { return nil, nil }
