package behaviour

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func FuzzAnnotation(f *testing.F) {
	for _, seed := range [][2]string{
		{"run-for.web", "30s"}, {"exit-code", "256"}, {"cpu", "250m"}, {"logs", "+5s one\ntwo"}, {"crash-loop.other", "true"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web"}}}}
		plain := Of(pod, "web")
		pod.Annotations = map[string]string{Prefix + name: value}
		b := Of(pod, "web")
		if problems := Problems(pod); len(problems) > 0 && !reflect.DeepEqual(b, plain) {
			t.Errorf("%s, and yet it gives %+v", problems, b)
		}
		if b.StartDelay < 0 || b.StopDelay < 0 || b.RunFor < 0 || b.ExitCode < 0 || b.ExitCode > 255 ||
			b.CPU.Sign() < 0 || b.Memory.Sign() < 0 {
			t.Errorf("it gives %+v", b)
		}
		if lines := b.Lines(); len(lines) > len(b.Logs) {
			t.Errorf("%q has %d lines", b.Logs, len(lines))
		}
	})
}
