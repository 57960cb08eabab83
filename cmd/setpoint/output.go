package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// An outputFlag is the value of --output.
type outputFlag struct{ json bool }

func (o *outputFlag) declare(flags *pflag.FlagSet) {
	flags.FuncP("output", "o", "`format`: text or json", func(format string) error {
		o.json = format == "json"
		if !o.json && format != "text" {
			return errors.New("the formats are text and json")
		}
		return nil
	})
}

// printJSON prints a value as sanitized JSON, on one line if indent is empty.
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
