package store

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
)

// A fixture is an open store with Pods in it.
type fixture struct {
	*Resource
	others *Resource
}

func open(t *testing.T, opts Options) fixture {
	t.Helper()
	s, err := Open(t.Context(), opts)
	must(t, err)
	t.Cleanup(s.Close)
	pods, err := s.Resource(podConfig(t, "/pods"))
	must(t, err)
	others, err := s.Resource(podConfig(t, "/others"))
	must(t, err)
	return fixture{pods, others}
}

func podConfig(t *testing.T, prefix string) ResourceConfig {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	must(t, example.AddToScheme(scheme))
	must(t, examplev1.AddToScheme(scheme))
	return ResourceConfig{
		Prefix:      prefix,
		ShareMemory: true,
		Codec:       serializer.NewCodecFactory(scheme).LegacyCodec(examplev1.SchemeGroupVersion),
		New:         func() runtime.Object { return &example.Pod{} },
		Index:       &FieldIndex{"spec.nodeName", func(obj runtime.Object) string { return obj.(*example.Pod).Spec.NodeName }},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f fixture) raiseRevision(ctx context.Context, t *testing.T) int64 {
	key := "/others/" + strconv.FormatUint(f.store.Revision(), 10)
	must(t, f.others.Create(ctx, key, &example.Pod{}, nil, 0))
	return int64(f.store.Revision())
}

// compact forgets history. The suite expects that to take a revision, as it does in etcd.
func (f fixture) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseUint(resourceVersion, 10, 64)
	must(t, err)
	f.raiseRevision(ctx, t)
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	for len(f.table.history) > 0 && f.table.history[0].revision <= revision {
		f.table.dropOldestChange()
	}
	f.table.floor = revision
}

func (f fixture) wantStored(_ context.Context, t *testing.T, key string) {
	rec, _ := f.current(key)
	if rec == nil {
		t.Fatalf("%s is not stored", key)
	}
	data, err := f.reencode(rec)
	must(t, err)
	saved, err := runtime.Decode(f.config.Codec, data)
	must(t, err)
	if version := saved.(*example.Pod).ResourceVersion; version != "" {
		t.Errorf("%s is stored with resource version %s", key, version)
	}
}

// UpdatePrefixTransformer is how the suite makes stored data stale. The equivalent here is a field that
// decoding would not give.
func (f fixture) UpdatePrefixTransformer(suite.PrefixTransformerModifier) func() {
	f.table.records.Ascend(func(rec *record) bool {
		rec.object.(*example.Pod).Kind = "Stale"
		return true
	})
	return func() {}
}

// withoutExpiry is for a case that gives an object one second to live and then reads it from
// parallel subtests, which may start later than that.
type withoutExpiry struct{ fixture }

func (f withoutExpiry) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	forEver := func(obj runtime.Object, about storage.ResponseMeta) (runtime.Object, *uint64, error) {
		updated, _, err := update(obj, about)
		return updated, nil, err
	}
	return f.fixture.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, forEver, cached)
}

type suiteCase func(ctx context.Context, t *testing.T, f fixture)

func plain(run func(context.Context, *testing.T, storage.Interface)) suiteCase {
	return func(ctx context.Context, t *testing.T, f fixture) { run(ctx, t, f) }
}

// suiteCases is k8s.io/apiserver's storage suite, less the cases about etcd's transformers and
// objects that they cannot decode.
var suiteCases = map[string]suiteCase{
	"CreateWithKeyExist":                         plain(suite.RunTestCreateWithKeyExist),
	"CreateWithTTL":                              plain(suite.RunTestCreateWithTTL),
	"UnconditionalDelete":                        plain(suite.RunTestUnconditionalDelete),
	"ConditionalDelete":                          plain(suite.RunTestConditionalDelete),
	"DeleteWithSuggestion":                       plain(suite.RunTestDeleteWithSuggestion),
	"DeleteWithSuggestionAndConflict":            plain(suite.RunTestDeleteWithSuggestionAndConflict),
	"DeleteWithConflict":                         plain(suite.RunTestDeleteWithConflict),
	"DeleteWithSuggestionOfDeletedObject":        plain(suite.RunTestDeleteWithSuggestionOfDeletedObject),
	"ValidateDeletionWithSuggestion":             plain(suite.RunTestValidateDeletionWithSuggestion),
	"ValidateDeletionWithOnlySuggestionValid":    plain(suite.RunTestValidateDeletionWithOnlySuggestionValid),
	"PreconditionalDeleteWithSuggestion":         plain(suite.RunTestPreconditionalDeleteWithSuggestion),
	"PreconditionalDeleteWithOnlySuggestionPass": plain(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass),
	"GetListRecursivePrefix":                     plain(suite.RunTestGetListRecursivePrefix),
	"GuaranteedUpdateWithTTL":                    plain(suite.RunTestGuaranteedUpdateWithTTL),
	"GuaranteedUpdateWithConflict":               plain(suite.RunTestGuaranteedUpdateWithConflict),
	"GuaranteedUpdateWithSuggestionAndConflict":  plain(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict),
	"ListPaging":                                 plain(suite.RunTestListPaging),
	"NamespaceScopedList":                        plain(suite.RunTestNamespaceScopedList),
	"KeySchema":                                  plain(suite.RunTestKeySchema),
	"Watch":                                      plain(suite.RunTestWatch),
	"DeleteTriggerWatch":                         plain(suite.RunTestDeleteTriggerWatch),
	"WatchFromNonZero":                           plain(suite.RunTestWatchFromNonZero),
	"DelayedWatchDelivery":                       plain(suite.RunTestDelayedWatchDelivery),
	"WatchContextCancel":                         plain(suite.RunTestWatchContextCancel),
	"WatcherTimeout":                             plain(suite.RunTestWatcherTimeout),
	"WatchDeleteEventObjectHaveLatestRV":         plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV),
	"WatchInitializationSignal":                  plain(suite.RunTestWatchInitializationSignal),
	"ClusterScopedWatch":                         plain(suite.RunTestClusterScopedWatch),
	"NamespaceScopedWatch":                       plain(suite.RunTestNamespaceScopedWatch),
	"WatchBookmarksWithCorrectResourceVersion":   plain(suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion),
	"SendInitialEventsBackwardCompatibility":     plain(suite.RunSendInitialEventsBackwardCompatibility),
	"WatchSemantics":                             plain(suite.RunWatchSemantics),
	"WatchSemanticInitialEventsExtended":         plain(suite.RunWatchSemanticInitialEventsExtended),
	"WatchListMatchSingle":                       plain(suite.RunWatchListMatchSingle),

	"Create": func(ctx context.Context, t *testing.T, f fixture) { suite.RunTestCreate(ctx, t, f, f.wantStored) },
	"List": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestList(ctx, t, f, f.compact, false, nil)
	},
	"GuaranteedUpdate": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestGuaranteedUpdate(ctx, t, f, f.wantStored)
	},
	"Get": func(ctx context.Context, t *testing.T, f fixture) { suite.RunTestGet(ctx, t, withoutExpiry{f}) },
	"ConsistentList": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestConsistentList(ctx, t, f, f.raiseRevision, false, true, false)
	},
	"GetListNonRecursive": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestGetListNonRecursive(ctx, t, f.raiseRevision, f)
	},
	"ListContinuation": func(ctx context.Context, t *testing.T, f fixture) { suite.RunTestListContinuation(ctx, t, f, nil) },
	"ListPaginationRareObject": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestListPaginationRareObject(ctx, t, f, nil)
	},
	"ListContinuationWithFilter": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestListContinuationWithFilter(ctx, t, f, nil)
	},
	"ListInconsistentContinuation": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestListInconsistentContinuation(ctx, t, f, f.compact)
	},
	"Stats": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestStats(ctx, t, f, f.config.Codec, identity.NewEncryptCheckTransformer(), true)
	},
	"CompactRevision": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestCompactRevision(ctx, t, f, f.raiseRevision, f.compact)
	},
	"WatchFromZero": func(ctx context.Context, t *testing.T, f fixture) { suite.RunTestWatchFromZero(ctx, t, f, f.compact) },
	"WatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, f fixture) {
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, f, true)
	},
}

// setsFeatureGates lists the cases that cannot run beside others.
var setsFeatureGates = []string{"WatchSemantics", "WatchSemanticInitialEventsExtended", "WatchListMatchSingle"}

// The suite makes subtests, so it cannot run in a bubble. Its few waits are real, and overlap.
func TestStorageSuite(t *testing.T) {
	for name, run := range suiteCases {
		for _, medium := range []string{"memory", "disk"} {
			t.Run(name+"/"+medium, func(t *testing.T) {
				if !slices.Contains(setsFeatureGates, name) {
					t.Parallel()
				}
				var opts Options
				if medium == "disk" {
					opts.Path = filepath.Join(t.TempDir(), "store.db")
				}
				run(t.Context(), t, open(t, opts))
			})
		}
	}
}
