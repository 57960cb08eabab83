package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/kubectl"
	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// findForReading also silences client-go, since the commands tell of its errors themselves.
func findForReading(cluster *kubectl.Reading, notes io.Writer) (*rest.Config, string, error) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	return cluster.Find(notes)
}

func resolve(ctx context.Context, client *reader.Client, object, namespace string) (control.Ref, error) {
	served, err := client.Discover(ctx)
	if err != nil {
		return control.Ref{}, fmt.Errorf("cannot discover the cluster's kinds: %w", err)
	}
	return served.Resolve(object, namespace)
}

// An outputFlag is -o.
type outputFlag struct{ json bool }

func (o *outputFlag) declare(flags *pflag.FlagSet) {
	flags.FuncP("output", "o", "`format`: text or json", func(format string) error {
		if o.json = format == "json"; !o.json && format != "text" {
			return errors.New("the formats are text and json")
		}
		return nil
	})
}

// printJSON keeps to one line if there is no indent.
func printJSON[T any](to io.Writer, value T, indent string) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	if err == nil {
		_, err = to.Write(sanitize.JSON(encoded.Bytes()))
	}
	return err
}
