package behaviour

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// A setting is one annotation.
type setting struct {
	name string
	// expected describes the valid values, for a message.
	expected string
	// apply sets the value, and reports whether it is valid. An invalid value changes nothing.
	apply func(b *Container, value string) bool
}

const (
	aDuration = "a duration such as 30s"
	aBoolean  = `"true" or "false"`
)

// settings are applied in this order, so that each can override what an earlier one implies.
var settings = []setting{
	{"crash-loop", aBoolean, func(b *Container, value string) bool {
		if value == "true" {
			b.Crash()
		}
		return value == "true" || value == "false"
	}},
	{"exit-code", "a number from 0 to 255", func(b *Container, value string) bool {
		code, err := strconv.ParseUint(value, 10, 8)
		if err == nil {
			b.ExitCode, b.RunFor = int32(code), min(b.RunFor, defaultRunFor)
		}
		return err == nil
	}},
	{"run-for", aDuration + `, or "forever"`, func(b *Container, value string) bool {
		if value == "forever" {
			b.RunFor = Forever
			return true
		}
		return setDuration(&b.RunFor, value)
	}},
	{"ready", aBoolean, func(b *Container, value string) bool { return setChoice(&b.Ready, value, "true", "false") }},
	{
		"pull", `"fail" or "succeed"`,
		func(b *Container, value string) bool { return setChoice(&b.PullFails, value, "fail", "succeed") },
	},
	{"start-delay", aDuration, func(b *Container, value string) bool { return setDuration(&b.StartDelay, value) }},
	{"stop-delay", aDuration, func(b *Container, value string) bool { return setDuration(&b.StopDelay, value) }},
	{"cpu", "a quantity such as 250m", func(b *Container, value string) bool { return setQuantity(&b.CPU, value) }},
	{"memory", "a quantity such as 64Mi", func(b *Container, value string) bool { return setQuantity(&b.Memory, value) }},
	{"logs", "text", func(b *Container, value string) bool { b.Logs = value; return true }},
}

func settingNames() string {
	names := make([]string, len(settings))
	for i, s := range settings {
		names[i] = s.name
	}
	return strings.Join(names, ", ")
}

func setChoice(field *bool, value, yes, no string) bool {
	valid := value == yes || value == no
	if valid {
		*field = value == yes
	}
	return valid
}

func setDuration(field *time.Duration, value string) bool {
	d, err := time.ParseDuration(value)
	valid := err == nil && d >= 0
	if valid {
		*field = d
	}
	return valid
}

// safeQuantity matches a quantity without a sign, and without a large exponent, which would take minutes to expand.
var safeQuantity = regexp.MustCompile(`^[0-9.]{1,20}([A-Za-z]{0,2}|[eE][0-9])$`)

func setQuantity(field *resource.Quantity, value string) bool {
	if !safeQuantity.MatchString(value) {
		return false
	}
	quantity, err := resource.ParseQuantity(value)
	if err == nil {
		*field = quantity
	}
	return err == nil
}
