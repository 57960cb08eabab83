package core

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A logRoute checks a request for a container's log, and passes it to the Pod's node.
type logRoute struct{ containerRoute }

func (logRoute) NewGetOptions() (options runtime.Object, subpaths bool, pathField string) {
	return &corev1.PodLogOptions{}, false, ""
}

func (logRoute) ProducesMIMETypes(string) []string { return []string{"text/plain"} }

func (logRoute) ProducesObject(string) any { return "" }

func (r logRoute) Get(ctx context.Context, name string, given runtime.Object) (runtime.Object, error) {
	options := given.(*corev1.PodLogOptions)
	if errs := check.Rules(validateLogOptions)(options, features.From(ctx)); len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, name, errs)
	}
	pod, err := r.pod(ctx, name)
	if err != nil {
		return nil, err
	}
	if options.Container, err = chooseContainer(pod, options.Container); err != nil {
		return nil, err
	}
	if pod.Spec.NodeName == "" {
		return &logStream{open: func(context.Context) (io.ReadCloser, error) { return nil, nil }}, nil
	}
	node, err := r.node(pod)
	if err != nil {
		return nil, err
	}
	return &logStream{follow: options.Follow, open: func(ctx context.Context) (io.ReadCloser, error) {
		return r.pods.Env.Nodes.Log(ctx, node, pod, options)
	}}, nil
}

func validateLogOptions(at check.Field, options *corev1.PodLogOptions) {
	check.MinIfSet(at.Child("tailLines"), options.TailLines, 0)
	check.MinIfSet(at.Child("limitBytes"), options.LimitBytes, 1)
	check.MinIfSet(at.Child("sinceSeconds"), options.SinceSeconds, 1)
	if at, stream := at.Child("stream"), options.Stream; stream != nil {
		at.ForbidIf(!at.Enabled(features.PodLogsQuerySplitStreams), "may not be specified")
		at.ForbidIf(*stream != corev1.LogStreamAll, "Setpoint's nodes do not keep a container's streams apart")
	}
	at.Child("sinceTime").ForbidIf(options.SinceSeconds != nil && options.SinceTime != nil,
		"at most one of `sinceTime` or `sinceSeconds` may be specified")
}

func chooseContainer(pod *corev1.Pod, asked string) (string, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	for _, c := range pod.Spec.EphemeralContainers {
		names = append(names, c.Name)
	}
	switch {
	case asked == "" && len(pod.Spec.Containers) == 1:
		return pod.Spec.Containers[0].Name, nil
	case asked == "":
		return "", apierrors.NewBadRequest(
			fmt.Sprintf("a container name must be specified for pod %s, choose one of: %s", pod.Name, names))
	case !slices.Contains(names, asked):
		return "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", asked, pod.Name))
	}
	return asked, nil
}

// A logStream is an answer that the library copies to the client. A nil reader gives "204 No Content".
type logStream struct {
	metav1.TypeMeta
	follow bool
	open   func(context.Context) (io.ReadCloser, error)
}

func (s *logStream) DeepCopyObject() runtime.Object { return new(*s) }

func (s *logStream) InputStream(
	ctx context.Context, _, _ string,
) (stream io.ReadCloser, flush bool, mediaType string, err error) {
	stream, err = s.open(ctx)
	return stream, s.follow, "text/plain", err
}

// registerLogOptions lets the library read the options from a query.
func registerLogOptions(scheme *runtime.Scheme) error {
	return fromQuery(scheme, func(query url.Values, options *corev1.PodLogOptions) error {
		options.Container = query.Get("container")
		return cmp.Or(
			parameter(query, "stream", &options.Stream, firstValue),
			parameter(query, "follow", &options.Follow, runtime.Convert_Slice_string_To_bool),
			parameter(query, "previous", &options.Previous, runtime.Convert_Slice_string_To_bool),
			parameter(query, "timestamps", &options.Timestamps, runtime.Convert_Slice_string_To_bool),
			parameter(query, "sinceSeconds", &options.SinceSeconds, runtime.Convert_Slice_string_To_Pointer_int64),
			parameter(query, "sinceTime", &options.SinceTime, metav1.Convert_Slice_string_To_Pointer_v1_Time),
			parameter(query, "tailLines", &options.TailLines, runtime.Convert_Slice_string_To_Pointer_int64),
			parameter(query, "limitBytes", &options.LimitBytes, runtime.Convert_Slice_string_To_Pointer_int64))
	})
}

func parameter[T any](query url.Values, name string, into *T, convert func(*[]string, *T, conversion.Scope) error) error {
	if values, given := query[name]; given {
		return convert(&values, into, nil)
	}
	return nil
}

func firstValue(values *[]string, into **string, _ conversion.Scope) error {
	*into = &(*values)[0]
	return nil
}
